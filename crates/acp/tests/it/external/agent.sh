# The start of a scripted ACP agent. It logs what it receives in its state folder, and stops once it has been prompted.
receive() { read -r line; printf '%s\n' "$line" >> "$STATE/received"; }
take() { receive; id=$(printf %s "$line" | sed -E 's/.*"id":("[^"]*"|[0-9]+).*/\1/'); }
send() { printf '{"jsonrpc":"2.0",%s}\n' "$1"; }
reply() { send '"id":'"$id"',"result":'"$1"; }
update() { send '"method":"session/update","params":{"sessionId":"s","update":{'"$1"'}}'; }
say() { update '"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"'"$1"'"}'; }
request() { send '"id":0,"method":"'"$1"'","params":{"sessionId":"s",'"$2"'}'; receive; }
stop() { reply '{"stopReason":"'"$1"'"}'; }

# ask KIND...: asks to permit the call `c`, with an option of each kind.
ask() {
    options=
    for kind; do options="$options"',{"optionId":"'$kind'","name":"","kind":"'$kind'"}'; done
    request session/request_permission '"toolCall":{"toolCallId":"c"},"options":['"${options#,}"']'
}

# may KIND FIELDS: asks to permit a call of that kind, and succeeds if it may make it.
may() {
    update '"sessionUpdate":"tool_call","toolCallId":"c","title":"Act","kind":"'"$1"'",'"$2"
    ask allow_once reject_once
    case $line in *allow_once*) ;; *) false ;; esac
}

cost() { update '"sessionUpdate":"usage_update","used":1,"size":9,"cost":{"amount":'"$1"',"currency":"USD"}'; }
stop_with_tokens() { reply '{"stopReason":"end_turn","usage":{"inputTokens":'"$1"',"outputTokens":10,"totalTokens":'"$(($1 + 10))"'}}'; }

[ -n "$CAN" ] || CAN='"sessionCapabilities":{"resume":{}}'
while take; do
    case $line in
        *'"initialize"'*) reply '{"protocolVersion":'"${VERSION:-1}"',"agentCapabilities":{'"$CAN"'}}' ;;
        *'"session/new"'*) reply '{"sessionId":"s"'"$MODES"'}' ;;
        *'"session/load"'*) say Replayed; reply '{}' ;;
        *'"session/resume"'* | *'"session/set_mode"'*) reply '{}' ;;
        *) break ;;
    esac
done
turn=$(grep -c session/prompt "$STATE/received")
