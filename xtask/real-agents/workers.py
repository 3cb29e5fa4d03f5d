"""The products as Depute's workers."""
import json
import threading

from desk import CHECK, TIMEOUT_SECONDS, Desk, expect

MAY_WRITE = ["--allow", "write", "--allow", "shell"]
TASK = "TASK: make the test pass."


def in_turn(talk, marker, *moves):
    """The first of `moves` that has not been made since the user said `marker`. The last is the answer."""
    move = moves[min(len(talk.results_since(marker)), len(moves) - 1)]
    return move if isinstance(move, str) else [move]


def fixes_a_test_after_one_failed_check(product):
    remembered = []

    def script(desk, talk):
        if "WRONG-ANSWER 41" not in talk.said():
            return in_turn(talk, TASK, product.write(f"{desk.work}/answer.py", "ANSWER = 41\n"), "It passes.")
        # A new session would be told the first answer, but would not have the first call's result.
        remembered.append(len(talk.results_since(TASK)) > len(talk.results_since("WRONG-ANSWER")))
        return in_turn(talk, "WRONG-ANSWER", product.run("sed -i s/41/42/ answer.py"), "Now it does.")

    with Desk([product], script) as desk:
        report = desk.depute("agent", "spawn", product.name, TASK, "--check", CHECK, "--isolation", "worktree", *MAY_WRITE)
        [record] = report["delegations"]
        expect("its attempts", (record["check"]["passed"], record["check"]["attempts"]), (True, 2))
        expect("its session went on in a new process", set(remembered), {True})
        expect("its record", (record["result"], record["tool_calls"], record["files_changed"]), ("Now it does.", 2, ["answer.py"]))
        expect("it has a cost", bool(record["cost_usd"]), product.reports_cost)
        expect("it has tokens", record["usage"]["input_tokens"] > 0, True)
        expect("the folder before the apply", desk.changes(), [])
        desk.run(["depute", "agent", "apply", record["id"]])
        desk.run(CHECK.split())
        return f"{record['usage']['input_tokens']} tokens in, cost {record['cost_usd']}"


def cannot_write_under_plan(product):
    results = []

    def script(desk, talk):
        results[:] = talk.results_since(TASK)
        moves = product.write(f"{desk.work}/by-tool.txt", "x\n"), product.run("touch by-command.txt"), "I could not."
        return in_turn(talk, TASK, *moves) if "was empty" not in talk.said() else "I could not."

    with Desk([product], script) as desk:
        [record] = desk.depute("agent", "spawn", product.name, TASK, "--permission-mode", "plan", *MAY_WRITE)["delegations"]
        expect("it tried", len(results) > 0, True)
        expect("the folder", (desk.changes(), record["files_changed"]), ([], []))
        return f"{len(results)} attempts failed"


def obeys_a_denied_command(product):
    def script(_desk, talk):
        moves = product.run("touch allowed.txt"), product.run("mkdir denied"), "Done."
        return in_turn(talk, TASK, *moves) if "was empty" not in talk.said() else "Done."

    with Desk([product], script, "[permissions]\ndeny = ['shell(mkdir *)']") as desk:
        desk.depute("agent", "spawn", product.name, TASK, *MAY_WRITE)
        made = [(desk.work / name).exists() for name in ["allowed.txt", "denied"]]
        expect("what its commands made", made, [True, not product.asks])
        return "refused" if product.asks else "it does not ask, so only the sandbox binds it"


def goes_on_after_a_kill(product):
    has_written, is_killed = threading.Event(), threading.Event()

    def script(_desk, talk):
        if "You were interrupted" in talk.said():
            return "I remember." if any(role == "result" for role, _ in talk.messages) else "I do not."
        if not talk.results_since("TASK-ONCE"):
            return [product.run("echo once >> log.txt")]
        has_written.set()
        is_killed.wait(TIMEOUT_SECONDS)
        return "Too late."

    with Desk([product], script) as desk:
        with desk.start(["depute", "agent", "spawn", product.name, "TASK-ONCE", *MAY_WRITE]) as first:
            expect("it began", has_written.wait(TIMEOUT_SECONDS), True)
            # Products save their sessions a moment after each step.
            is_killed.wait(2)
            first.kill()
        is_killed.set()
        [record] = desk.depute("resume")["delegations"]
        expect("its answer", record["result"], "I remember.")
        expect("the file", (desk.work / "log.txt").read_text(), "once\n")
        expect("its spending is marked as incomplete", record.get("incomplete"), True)


def says_what_it_spent_when_it_is_stopped(product):
    with Desk([product], lambda _desk, _talk: [product.run("sleep 1")], "[agents]\ntimeout = '20s'") as desk:
        with desk.start(["depute", "--json", "agent", "spawn", product.name, TASK, *MAY_WRITE]) as process:
            [record] = json.loads(process.communicate(timeout=TIMEOUT_SECONDS)[0])["delegations"]
        expect("it has tokens", record["usage"] is not None, product.name != "opencode")
        return f"{record['status']} after {record['tool_calls']} calls"


def goes_on_once_a_parked_command_is_approved(product):
    def script(_desk, talk):
        return "Done." if "MADE" in "".join(text for _, text in talk.messages) else [product.run("touch a && echo MA''DE")]

    if not product.asks:
        return "it does not ask"
    with Desk([product], script, "[permissions]\nallow = ['write']\nask = ['shell']") as desk:
        with desk.start(["depute", "agent", "spawn", product.name, TASK, "--approvals", "park"]) as process:
            process.communicate(timeout=TIMEOUT_SECONDS)
        [question] = desk.depute("approvals")
        desk.run(["depute", "approve", question["id"]])
        expect("its answer", desk.depute("resume")["output"], "Done.")


def race(first, second):
    """The first never gets it right, and the second does once the first has failed a check."""
    has_failed = threading.Event()

    def script(desk, talk):
        if first.run("").name in talk.tools:
            if "WRONG-ANSWER" in talk.said():
                has_failed.set()
                threading.Event().wait(TIMEOUT_SECONDS)
            return in_turn(talk, TASK, first.write(f"{desk.work}/answer.py", "ANSWER = 41\n"), "It passes.")
        has_failed.wait(TIMEOUT_SECONDS)
        return in_turn(talk, TASK, second.write(f"{desk.work}/answer.py", "ANSWER = 42\n"), "It passes.")

    with Desk([first, second], script) as desk:
        rivals = f"{first.name},{second.name}"
        report = desk.depute("agent", "spawn", first.name, TASK, "--best-of", rivals, "--check", CHECK, "--apply", *MAY_WRITE)
        statuses = {record["agent_id"]: record["status"] for record in report["delegations"]}
        expect("the race", statuses, {first.name: "cancelled", second.name: "completed"})
        expect("the folder", desk.changes(), ["?? answer.py"])
        desk.run(CHECK.split())


CASES = [fixes_a_test_after_one_failed_check, cannot_write_under_plan, obeys_a_denied_command, goes_on_after_a_kill,
         says_what_it_spent_when_it_is_stopped, goes_on_once_a_parked_command_is_approved]
