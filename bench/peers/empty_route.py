"""A typed FastAPI route that does nothing: what an enqueue would cost in the usual style before any work was done."""

import sys
from typing import Any

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

app = FastAPI()


class NewJob(BaseModel):
    type: str
    queue: str
    payload: Any
    metadata: dict[str, Any]


class Receipt(BaseModel):
    id: str


@app.post("/v1/jobs", status_code=201)
async def enqueue(job: NewJob) -> Receipt:
    return Receipt(id="0")


if __name__ == "__main__":
    lean = {"loop": "uvloop", "http": "httptools", "access_log": False, "proxy_headers": False, "server_header": False}
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), **lean)
