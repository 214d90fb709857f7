<?php

declare(strict_types=1);

use Jobgate\Context;
use Jobgate\Exception\WaitTimeout;
use Jobgate\Worker;

// A durable job: pay for three drafts once, wait for a person, sleep a day, and send. `php approval.php`
require __DIR__ . '/vendor/autoload.php';

const DAY = 86400;

/** Stands for a slow call that costs money. Given the same key, a real service does not charge again. */
function callService(string $action, string $idempotencyKey): string
{
    echo "$idempotencyKey\n";
    usleep(300_000);
    return "$action done";
}

(new Worker(queues: ['articles']))->handleType('article.publish', function (string $topic, Context $context): array {
    $text = $topic;
    foreach (['outline', 'draft', 'polish'] as $step) {
        $text .= ', ' . $context->once($step, fn () => callService($step, "$context->id:$step"));
    }
    try {
        $approval = $context->waitFor('approval', 3 * DAY);
    } catch (WaitTimeout) {
        return ['sent' => false];
    }
    $context->sleep('embargo', DAY);
    $context->once('send', fn () => callService('send', "$context->id:send"));
    return ['sent' => true, 'text' => $text, 'approved_by' => $approval['by']];
})->run();
