<?php
// A worker: `php work.php`.
require __DIR__ . '/jobgate.php';

function greet(array $payload): array
{
    if (($payload['name'] ?? '') === '') {
        throw new DomainException('There is nobody to greet.');
    }
    return ['greeting' => "Hello, {$payload['name']}!", 'from' => 'php'];
}

$settle = []; // rides on the next reserve
while (true) {
    $reply = post('/v1/reserve', [
        'queues' => ['greetings'],
        'accepts' => [['type' => 'greeting.send', 'versions' => [1]]],
        'wait_seconds' => 20,
        'settle' => $settle,
    ]);
    $settle = [];
    foreach ($reply['jobs'] as $job) {
        $lease = ['id' => $job['id'], 'lease_token' => $job['lease_token']];
        try {
            $settle['ack'][] = $lease + ['result' => greet($job['payload'])];
        } catch (Throwable $error) {
            $settle['fail'][] = $lease + [
                'error' => ['code' => $error::class, 'message' => $error->getMessage()],
                'permanent' => $error instanceof DomainException,
            ];
        }
    }
}
