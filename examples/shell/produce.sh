#!/bin/sh
# Enqueues a greeting and prints the job's id: `sh produce.sh Ada`. Needs curl and jq.
set -eu
. "$(dirname "$0")/jobgate.sh"

key=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n') # so that a resend makes no second job
reply=$(jq -n --arg name "$1" --arg key "$key" \
  '{type: "greeting.send", queue: "greetings", payload: {name: $name}, idempotency_key: $key}' | post /v1/jobs)
printf '%s' "$reply" | jq -r .id
