<?php
// All that a producer or a worker needs: one POST that rides out a gateway's restart.

function post(string $path, array $body): array
{
    $key = getenv('JOBGATE_KEY');
    $context = stream_context_create(['http' => [
        'method' => 'POST',
        'header' => ['Content-Type: application/json', ...($key ? ["Authorization: Bearer $key"] : [])],
        'content' => json_encode($body, JSON_THROW_ON_ERROR),
        'timeout' => 30,
        'ignore_errors' => true,
    ]]);
    for ($tries = 1; ; $tries++) {
        $text = @file_get_contents((getenv('JOBGATE_URL') ?: 'http://127.0.0.1:7470') . $path, false, $context);
        $status = $text === false ? 503 : (int) explode(' ', $http_response_header[0])[1];
        if ($status < 300) {
            return json_decode($text, true, flags: JSON_THROW_ON_ERROR | JSON_BIGINT_AS_STRING);
        }
        if ($status < 500 || $tries === 30) {
            throw new RuntimeException($text ?: 'The gateway cannot be reached.');
        }
        sleep(1);
    }
}
