#!/bin/sh
# A worker: `sh work.sh`. Needs curl and jq.
set -eu
. "$(dirname "$0")/jobgate.sh"

settle=null # rides on the next reserve
while true; do
  reply=$(printf '{"queues": ["greetings"], "accepts": [{"type": "greeting.send", "versions": [1]}],
    "wait_seconds": 20, "settle": %s}' "$settle" | post /v1/reserve)
  settle=$(printf '%s' "$reply" | jq '.jobs[0] | (.payload.name? // "") as $name |
    if . == null then null
    elif $name == "" then {fail: [{id, lease_token, permanent: true, error: "There is nobody to greet."}]}
    else {ack: [{id, lease_token, result: {greeting: "Hello, \($name)!", from: "shell"}}]} end')
done
