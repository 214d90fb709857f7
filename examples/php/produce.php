<?php
// Enqueues a greeting and prints the job's id: `php produce.php Ada`.
require __DIR__ . '/jobgate.php';

$job = post('/v1/jobs', [
    'type' => 'greeting.send',
    'queue' => 'greetings',
    'payload' => ['name' => $argv[1]],
    'idempotency_key' => bin2hex(random_bytes(16)), // so that a resend makes no second job
]);
echo $job['id'], "\n";
