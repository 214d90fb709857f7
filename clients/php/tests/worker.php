<?php

declare(strict_types=1);

use Jobgate\Client;
use Jobgate\Context;
use Jobgate\Exception\PermanentFailure;
use Jobgate\Exception\Snooze;
use Jobgate\Exception\WaitTimeout;
use Jobgate\Worker;

// The worker that tests/libraries puts through its scenarios. The Python and TypeScript libraries have the same one.
require __DIR__ . '/../vendor/autoload.php';
require __DIR__ . '/orders.php';

final class Flake extends Error
{
}

function note(string $what): void
{
    file_put_contents('notes', "$what\n", FILE_APPEND);
}

/** Blocks for 2 seconds in one of PHP's own functions, which then throws, as PDO does when a query times out. */
function callThatThrows(): void
{
    $silent = stream_socket_server('tcp://127.0.0.1:0');
    $context = stream_context_create(['http' => ['timeout' => 2]]);
    $url = 'http://' . stream_socket_get_name($silent, false);
    note('started');
    new SplFileObject($url, context: $context);
}

(new Worker(queues: [$argv[1]], leaseSeconds: (float) $argv[2]))
    ->handleType('hold', function (mixed $payload, Context $context): string {
        note('started');
        $context->progress(['done' => 1]);
        while (!file_exists('proceed')) {
            usleep(20_000);
        }
        $context->progress(['done' => 2]);
        return 'held';
    })
    ->handleType('watch', function (mixed $payload, Context $context): string {
        if ($context->attempt > 1) {
            return 'second try';
        }
        note('started');
        try {
            while (true) {
                $context->throwIfCancelled();
                usleep(20_000);
            }
        } finally {
            note('interrupted');
        }
    })
    ->handleType('report', function (mixed $payload, Context $context): string {
        $context->progress(['name' => substr('Zoë 😀', 0, 7)]);
        while (!file_exists('proceed')) {
            usleep(20_000);
        }
        note('started');
        for ($count = 0; !file_exists('finish'); $count++) {
            $context->progress([$count, json_decode(str_repeat('[', 64) . str_repeat(']', 64))]);
            usleep(20_000);
        }
        return 'reported';
    })
    ->handleType('call', function (int $times): string {
        for ($call = 0; $call < $times; $call++) {
            try {
                callThatThrows();
            } catch (Exception) {
                note('caught');
            }
        }
        return 'called';
    })
    ->handleType('call.then.sleep', function (): void {
        try {
            callThatThrows();
        } catch (Exception) {
            note('caught');
        }
        while (true) {
            try {
                sleep(1);
            } catch (Exception) {
                note('swallowed');
            }
        }
    })
    ->handleType('hoard', function (): never {
        ini_set('memory_limit', '16M');
        for ($hoard = null;;) {
            $hoard = [$hoard, str_repeat('x', 100)];
        }
    })
    ->handleType('recurse', function (): never {
        ini_set('memory_limit', '16M');
        $descend = function () use (&$descend): never {
            $descend();
        };
        $descend();
    })
    ->handleType('exit', fn () => exit(3))
    ->handleType('count', function (int $rows, Context $context): void {
        while (!file_exists('proceed')) {
            usleep(20_000);
        }
        array_map($context->progress(...), range(1, $rows));
        note('counted');
    })
    ->handleType('fork', function (): never {
        pcntl_fork() === 0 && sleep(120);
        posix_kill(getmypid(), SIGKILL);
    })
    ->handleType('log', function (mixed $payload, Context $context): string {
        $context->log("attempt $context->attempt", 'warning');
        if ($context->attempt > 1) {
            return 'logged';
        }
        $context->log("Zoë \0 \xF0", 'no such level');
        $context->log(str_repeat('é', 5000), null);
        $context->log(new class {
            public function __toString(): string
            {
                throw new Flake();
            }
        }, 'debug');
        while (!file_exists('proceed')) {
            usleep(20_000);
        }
        $context->log('giving up', 'error');
        throw new Flake();
    })
    ->handleType('flood', function (int $count, Context $context): string {
        for ($n = 1; $n <= $count; $n++) {
            $context->log(str_pad("$n ", 4000, 'x'));
        }
        return 'flooded';
    })
    ->handleType('follow', function (string $id): array {
        [$client, $followed] = [new Client(), []];
        foreach ($client->history($id, follow: true) as $entry) {
            $followed[] = $entry->message ?? $entry->kind;
            note($entry->kind);
        }
        return ['followed' => $followed, 'read' => count([...$client->history($id)])];
    })
    ->handleType('flaky', function (mixed $payload, Context $context): int {
        return $context->attempt === 1 ? throw new Flake('secret text') : $context->attempt;
    })
    ->handleType('refuse', fn () => throw new PermanentFailure('No such customer.', 'no_customer'))
    ->handleType('snooze', fn () => throw new Snooze(3600, delayGroup: true))
    ->handleType('echo', function (mixed $payload): mixed {
        note('started');
        return $payload;
    })
    ->handleType('steps', function (mixed $payload, Context $context): array {
        $results = [];
        foreach (explode(' ', file_get_contents('steps')) as $name) {
            [$saved, $at] = $context->once($name, fn () => note($name) ?? [$name, new DateTimeImmutable()]);
            $results[] = [$saved, get_debug_type($at)];
        }
        $context->checkpoint('cursor', ($context->checkpoints['cursor'] ?? 0) + 1);
        $context->waitFor('go', 3600);
        return [$results, $context->checkpoints['cursor']];
    })
    ->handleType('stubborn', function (mixed $payload, Context $context): string {
        $calls = [fn () => $context->sleep('nap', 3600), fn () => $context->once('after', fn () => note('after'))];
        foreach ([...$calls, fn () => $context->checkpoint('later', 1)] as $call) {
            try {
                $call();
            } catch (Throwable) {
                continue;
            }
        }
        $context->enqueue('echo', queue: 'sequel');
        return 'woke';
    })
    ->handleType('tidy', function (mixed $payload, Context $context): void {
        try {
            $context->sleep('nap', 0.2);
        } finally {
            usleep(300_000);
        }
    })
    ->handleType('decide', function (mixed $payload, Context $context): mixed {
        try {
            $answer = $context->waitFor('answer', 3600);
        } catch (WaitTimeout) {
            $answer = 'nobody';
        }
        $context->sleep('think', 60);
        return $answer;
    })
    ->handleType('misuse', fn (string $how, Context $context) => match ($how) {
        'twice' => [$context->once('same', fn () => 1), $context->once('same', fn () => 1)],
        'sleep' => $context->once('outer', fn () => $context->sleep('inner', 1)),
        'enqueue' => $context->once('outer', fn () => $context->enqueue('echo')),
        'name' => $context->once("a\nb", fn () => note('ran')),
        'large' => $context->once('large', fn () => str_repeat('x', 2 ** 23 + 1)),
    })
    ->handleType('outlive', function (mixed $payload, Context $context): void {
        $context->once('slow', function (): void {
            note('started');
            while (!file_exists('proceed')) {
                usleep(20_000);
            }
        });
        note('went-on');
    })
    ->handleType('pass.on', function (string $queue, Context $context): void {
        $context->log('passing on');
        $context->enqueue('echo', 1, queue: $queue);
    })
    ->handleType('start.program', function (): ?int {
        $program = proc_open([PHP_BINARY, '-r', 'echo "up\n"; sleep(5);'], [1 => ['pipe', 'w']], $pipes);
        fgets($pipes[1]);
        proc_terminate($program);
        while (($status = proc_get_status($program))['running']) {
            usleep(20_000);
        }
        return $status['termsig'];
    })
    ->handleType('repeat', fn (int $count) => str_repeat('x', $count))
    ->handle(function (PlaceOrder $order): PlaceOrder|string {
        note('started');
        if ($order->route === []) {
            return $order;
        }
        $onward = new PlaceOrder(...['route' => array_slice($order->route, 1)] + get_object_vars($order));
        return (new Client())->enqueue($onward, queue: $order->route[0])->id;
    })
    ->run();
