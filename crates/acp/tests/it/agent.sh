# The start of a scripted ACP agent. It logs what it receives, and stops once it has been prompted.
receive() { read -r line; printf '%s\n' "$line" >> received; }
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

take; reply '{"protocolVersion":'"${VERSION:-1}"'}'
take; reply '{"sessionId":"s"}'
take
