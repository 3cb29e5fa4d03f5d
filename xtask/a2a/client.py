"""The official A2A client against a server with this folder's settings: client.py URL, with the token in ACME_TOKEN."""

import asyncio
import os
import sys
import uuid

import httpx
from a2a import types
from a2a.client import ClientConfig, ClientFactory
from a2a.types import TaskState
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError


def request(text, agent=None, **fields):
    message = types.Message(message_id=str(uuid.uuid4()), role=types.Role.ROLE_USER, **fields)
    message.parts.append(types.Part(text=text))
    if agent:
        message.metadata["agent"] = agent
    return types.SendMessageRequest(message=message)


async def send(client, sent):
    [response] = [response async for response in client.send_message(sent)]
    return response.task


def answer(task):
    assert task.status.state == TaskState.TASK_STATE_COMPLETED, task
    return task.artifacts[0].parts[0].text


async def raises(error, call):
    try:
        await call
    except error:
        return
    raise AssertionError(f"no {error.__name__}")


async def delegation(plain, _):
    sent = request("héllo")
    task = await send(plain, sent)
    assert answer(task) == "The worker says: héllo", task
    assert (await send(plain, sent)).id == task.id
    assert await plain.get_task(types.GetTaskRequest(id=task.id)) == task
    await raises(TaskNotFoundError, plain.get_task(types.GetTaskRequest(id="0" * 16)))
    await raises(TaskNotCancelableError, plain.cancel_task(types.CancelTaskRequest(id=task.id)))


async def conversation(plain, _):
    first = await send(plain, request("one"))
    second = await send(plain, request("two", context_id=first.context_id))
    assert answer(second) == "You first said: one", second
    listed = await plain.list_tasks(types.ListTasksRequest(context_id=first.context_id))
    assert {task.id for task in listed.tasks} == {first.id, second.id}, listed


async def attachment(plain, _):
    sent = request("Read this.", "echo")
    sent.message.parts.append(types.Part(raw=b"a,b\r\n1,2\r\n", filename="table.csv", media_type="text/csv"))
    assert "1,2" in answer(await send(plain, sent))


async def stream(_, streaming):
    first, *rest, last = [response async for response in streaming.send_message(request("flowing"))]
    assert first.HasField("task"), first
    progress = [part.text for response in rest for part in response.status_update.status.message.parts]
    assert progress == ["echo has started", "echo has stopped: completed"], rest
    whole = rest[-1].artifact_update
    assert whole.last_chunk and whole.artifact.parts[0].text == "The worker says: flowing", whole
    assert last.status_update.status.state == TaskState.TASK_STATE_COMPLETED, last


async def cancel(plain, streaming):
    sent = request("100", "sleeper")
    sent.configuration.return_immediately = True
    task = await send(plain, sent)
    async for response in streaming.subscribe(types.SubscribeToTaskRequest(id=task.id)):
        status = response.status_update.status
        if [part.text for part in status.message.parts] == ["sleeper has started"]:
            cancelled = await plain.cancel_task(types.CancelTaskRequest(id=task.id))
            assert cancelled.status.state == TaskState.TASK_STATE_CANCELED, cancelled
    assert status.state == TaskState.TASK_STATE_CANCELED, status


async def approval(plain, _):
    for reply, is_written in [("approve", True), ("deny Not today.", False)]:
        name = f"{uuid.uuid4()}.txt"
        task = await send(plain, request(name, "scribe"))
        assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED, task
        [question] = task.status.message.parts[1].data.struct_value["questions"]
        assert (question["tool"], question["arguments"]["path"]) == ("write_file", name), question
        decided = await send(plain, request(reply, task_id=task.id, context_id=task.context_id))
        assert decided.id == task.id and ("Approved." in answer(decided)) == is_written, decided


async def card(plain, _):
    extended = await plain.get_extended_agent_card(types.GetExtendedAgentCardRequest())
    assert {"echo", "scribe", "sleeper"} <= {skill.id for skill in extended.skills}, extended


async def main(url):
    headers = {"Authorization": f"Bearer {os.environ['ACME_TOKEN']}"}
    async with httpx.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
        for binding in ["JSONRPC", "HTTP+JSON"]:
            configs = [
                ClientConfig(streaming=streams, httpx_client=http, supported_protocol_bindings=[binding])
                for streams in [False, True]
            ]
            clients = [await ClientFactory(config).create_from_url(url) for config in configs]
            for trial in [delegation, conversation, attachment, stream, cancel, approval, card]:
                await asyncio.wait_for(trial(*clients), 90)
                print(f"{binding}: {trial.__name__} passed", flush=True)


asyncio.run(main(sys.argv[1]))
