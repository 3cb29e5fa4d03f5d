"""The fan-out of `cargo xtask cluster cost`, on pydantic-ai and DBOS.

Usage: dbos_peer.py MODEL_URL ROUNDS, with DATABASE_URL set. It prints the seconds of CPU that its rounds took.

Each worker is a child workflow, and each request and each read a step, so that a crash would lose no finished work,
as in Depute. It does not stream, since that costs it more.
"""

import asyncio
import os
import sys
import time
from pathlib import Path

from dbos import DBOS
from pydantic_ai import Agent
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

url, rounds = sys.argv[1], int(sys.argv[2])
DBOS(config={"name": "peer", "system_database_url": os.environ["DATABASE_URL"], "log_level": "WARNING"})
model = OpenAIChatModel("usual", provider=OpenAIProvider(base_url=url, api_key="none"))


@DBOS.step()
async def read_file(path: str) -> str:
    """Reads a file."""
    return Path(path).read_text()


worker = Agent(model, name="worker", tools=[read_file], capabilities=[DBOSDurability()])


@DBOS.workflow()
async def work(task: str) -> str:
    return (await worker.run(task)).output


async def delegate(task: str) -> str:
    """Gives a task to a worker."""
    return await work(task)


lead = Agent(model, name="lead", tools=[delegate], capabilities=[DBOSDurability()])


@DBOS.workflow()
async def fan_out(prompt: str) -> str:
    return (await lead.run(prompt)).output


async def main() -> None:
    DBOS.launch()
    began = time.process_time()
    for number in range(rounds):
        prompt = f"round {number}"
        answer = await fan_out(prompt)
        assert answer == prompt, answer
    print(time.process_time() - began)


asyncio.run(main())
