<?php

declare(strict_types=1);

use Jobgate\Context;

require_once __DIR__ . '/GatewayTestCase.php';

final class WorkerTest extends GatewayTestCase
{
    public function testARunEndsWhenItIsToldTo(): void
    {
        $worker = $this->worker()->handleType('t', function (int $number) use (&$worker): void {
            $number === 5 && $worker->stop();
        });
        self::assertSame(0, $worker->run(once: true));
        array_map(fn ($number) => $this->enqueue('t', $number), range(1, 7));
        self::assertSame(1, $worker->run(once: true));
        self::assertSame(2, $worker->run(maxJobs: 2));
        self::assertSame(2, $worker->run());
        $start = hrtime(true);
        self::assertSame(2, $worker->run(stopWhenEmpty: true, sleep: 0.1));
        self::assertGreaterThanOrEqual(0.2e9, hrtime(true) - $start);
        self::assertSame(SIG_DFL, pcntl_signal_get_handler(SIGTERM));
    }

    public function testRenewalsDisturbNeitherAHandlersSleepNorItsConnections(): void
    {
        [$kept, $keptPeer] = stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0);
        [$closed, $closedPeer] = stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0);
        $sent = $this->enqueue('t');
        $this->worker(leaseSeconds: 3)->handleType('t', function ($_, Context $context) use ($closed, $closedPeer) {
            fclose($closed);
            stream_set_timeout($closedPeer, 5);
            fread($closedPeer, 1);
            $context->progress('asleep');
            do {
                $undisturbed = time_nanosleep(0, 300_000_000);
            } while ($undisturbed === true && $this->client->get($context->id)->progress === null);
            return [feof($closedPeer), $undisturbed];
        })->run(once: true);
        self::assertSame([true, true], $this->client->result($sent, 0));
        fwrite($kept, "open\n");
        self::assertSame("open\n", fgets($keptPeer));
    }

    public function testTheTimeLimitInterruptsAHandlerThatNeverLooks(): void
    {
        $sent = $this->enqueue('t', timeoutSeconds: 0.5, maxAttempts: 1);
        self::assertSame(0, $this->worker()->handleType('t', fn () => sleep(3600))->run(once: true));
        self::thrown('timed_out', fn () => $this->client->result($sent));
    }

    public function testWhateverAHandlerThrowsOrReturnsItsJobIsSettled(): void
    {
        $circle = new stdClass();
        $circle->circle = $circle;
        $ends = [
            ['DivisionByZeroError', fn () => 1 % 0],
            ['Exception@anonymous', fn () => throw new class ("\xff\0") extends Exception {
            }],
            ['RuntimeException', fn () => throw new \RuntimeException('x' . str_repeat('😀', 20_000))],
            ['invalid_result', fn () => $circle],
            ['invalid_result', fn () => ["\xff" => 1]],
            ['too_large', fn (Context $context) => $context->progress(str_repeat('x', 20_000))],
        ];
        $sent = array_map(fn ($number) => $this->enqueue('t', $number, maxAttempts: 1), array_keys($ends));
        $worker = $this->worker()->handleType('t', fn (int $number, Context $context) => $ends[$number][1]($context));
        self::assertSame(0, $worker->run(stopWhenEmpty: true));
        foreach ($ends as $number => [$code]) {
            self::thrown($code, fn () => $this->client->result($sent[$number], 0));
        }
    }

    public function testAHandlerThatCouldNotWorkIsRefusedWhenItIsAdded(): void
    {
        self::thrown('invalid_setting', fn () => $this->worker()->handle(fn (array $job) => null), 'handleType');
        self::thrown('invalid_setting', fn () => $this->worker()->handleType('t', fn () => yield), 'generator');
        $worker = $this->worker()->handleType('t', fn () => null, versions: [1, 2]);
        self::thrown('invalid_setting', fn () => $worker->handleType('t', fn () => null, versions: [2]), 'already');
        self::thrown('invalid_setting', fn () => $this->worker()->run(), 'no handlers');
    }
}
