"""Two baselines on FastAPI, which check no key and no rule, and sign nothing.

The plain one makes an INSERT for each request, from an async pool of 8. The other commits all that is waiting in one
statement, as Counterfoil does. Both run on the same uvloop and httptools as Counterfoil.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI
from psycopg.types.json import Jsonb
from psycopg_pool import AsyncConnectionPool
from pydantic import BaseModel

pool = AsyncConnectionPool(os.environ["DATABASE_URL"], min_size=8, max_size=8, kwargs={"autocommit": True}, open=False)
waiting: asyncio.Queue[tuple[dict[str, Any], asyncio.Future[int]]] = asyncio.Queue(4_096)


class Call(BaseModel):
    agent_id: str
    task_id: str
    action: str
    resource: str
    context: dict[str, Any] | None = None


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with pool:
        async with pool.connection() as connection:
            await connection.execute(
                "CREATE TABLE decisions (id bigserial PRIMARY KEY, at timestamptz DEFAULT now(), event jsonb)"
            )
        committing = asyncio.create_task(commit_what_waits())
        yield
        committing.cancel()


app = FastAPI(lifespan=lifespan)


@app.get("/readyz")
async def ready() -> str:
    return "ready"


@app.post("/v1/authorize")
async def authorize(call: Call) -> dict[str, Any]:
    event = {**call.model_dump(), "decision": "ALLOW"}
    async with pool.connection() as connection:
        cursor = await connection.execute("INSERT INTO decisions (event) VALUES (%s) RETURNING id", [Jsonb(event)])
        (seq,) = (await cursor.fetchall())[0]
    return {"decision": "ALLOW", "seq": seq}


@app.post("/batching/authorize")
async def authorize_with_others(call: Call) -> dict[str, Any]:
    await waiting.put(({**call.model_dump(), "decision": "ALLOW"}, seq := asyncio.Future[int]()))
    return {"decision": "ALLOW", "seq": await seq}


async def commit_what_waits() -> None:
    insert = "INSERT INTO decisions (event) SELECT jsonb_array_elements(%s::jsonb) RETURNING id"
    while True:
        events, answers = zip(await waiting.get(), *(waiting.get_nowait() for _ in range(waiting.qsize())), strict=True)
        async with pool.connection() as connection:
            rows = await (await connection.execute(insert, [json.dumps(events)])).fetchall()
        for answer, (seq,) in zip(answers, rows, strict=True):
            answer.set_result(seq)
