<?php

declare(strict_types=1);

namespace Jobgate\Internal;

use Closure;
use Jobgate\Exception\Interrupted;
use Jobgate\Exception\JobgateException;

/** @internal One job's lease while its handler runs, and whether the handler should stop. */
final class Lease
{
    private const PROGRESS_BYTES = 16 * 1024;
    private const MESSAGES = [
        'cancelled' => 'The job was cancelled.',
        'timed_out' => 'The job has run past its time limit.',
        'lease_lost' => 'The job no longer belongs to this worker.',
    ];

    /** The log, for the settlement. The gateway passes over the lines that the renewer has brought it already. */
    public ?LogLines $lines = null;
    /** @var (Closure(): Settlement)|null The release that a sleep or a wait asked for, however the handler ends. */
    public ?Closure $suspension = null;

    private readonly float $deadline;
    private ?LogLines $forRenewer = null;
    private int $logged = 0;
    private ?string $progress = null;
    private ?string $stopCode = null;
    private bool $ended = false;

    /** @param array<string, mixed> $job As it was reserved. */
    public function __construct(
        public readonly array $job,
        private readonly Transport $transport,
        private readonly RenewerProcess $renewer,
    ) {
        $this->deadline = Clock::now() + ($job['timeout_seconds'] ?? INF);
        $renewer->send($this->state());
    }

    public static function isGone(JobgateException $error): bool
    {
        return in_array($error->errorCode, ['lease_lost', 'not_found'], true);
    }

    public function report(mixed $progress): void
    {
        $text = Json::encode(Dehydrator::progress($progress));
        if (strlen($text) > self::PROGRESS_BYTES) {
            $message = 'Progress may be at most ' . self::PROGRESS_BYTES . ' bytes of JSON; got ' . strlen($text) . '.';
            throw new JobgateException('too_large', $message);
        }
        if (!$this->ended && $text !== $this->progress) {
            $this->progress = $text;
            $this->renewer->offer($this->state());
        }
    }

    public function log(mixed $message, mixed $level): void
    {
        if (!$this->ended && Clock::now() < $this->deadline) {
            $line = LogLines::line(++$this->logged, $message, $level);
            ($this->lines ??= new LogLines())->add($line);
            ($this->forRenewer ??= new LogLines())->add($line);
            $this->renewer->offerLog($this->forRenewer);
        }
    }

    /** Returns once the checkpoints are committed. The call is safe to send again. */
    public function save(object $checkpoints): void
    {
        $body = ['lease_token' => $this->job['lease_token'], 'checkpoints' => $checkpoints];
        try {
            $extended = $this->transport->send('POST', Transport::path('jobs', $this->job['id'], 'extend'), $body);
            $this->stopCode ??= $extended['cancel_requested'] ? 'cancelled' : null;
        } catch (JobgateException $error) {
            $this->stopCode = self::isGone($error) ? 'lease_lost' : throw $error;
            throw $this->interruption();
        }
    }

    public function interruption(): ?Interrupted
    {
        if (!$this->ended) {
            $this->forRenewer && $this->renewer->offerLog($this->forRenewer);
            $news = $this->renewer->newsOf($this->job['lease_token']);
            $this->stopCode = Clock::now() >= $this->deadline ? 'timed_out' : $news ?? $this->stopCode;
        }
        return $this->stopCode === null ? null : new Interrupted($this->stopCode, self::MESSAGES[$this->stopCode]);
    }

    /**
     * Runs the handler, and interrupts it at its time limit. The renewer repeats an alarm that has had no effect.
     *
     * @param Closure(): mixed $handler
     */
    public function withinTimeLimit(Closure $handler): mixed
    {
        if (!is_finite($this->deadline)) {
            return $handler();
        }
        $running = true;
        $onAlarm = function () use (&$running): void {
            if ($running && $interruption = $this->interruption()) {
                throw $interruption;
            }
        };
        return Signals::withAlarm(function () use ($handler, &$running): mixed {
            try {
                return $handler();
            } finally {
                $running = false;
                // An alarm that came once it is no longer handled would end the process.
                Clock::now() >= $this->deadline && $this->renewer->stop();
            }
        }, $this->job['timeout_seconds'], $onAlarm);
    }

    /** Stops renewing, and sends the last progress. If the job is no longer this worker's, it gives the code of why. */
    public function end(): ?string
    {
        $code = $this->interruption()?->errorCode;
        $this->ended = true;
        $this->renewer->send(null);
        if ($code !== null && $code !== 'cancelled') {
            return $code;
        }
        if ($this->progress !== null) {
            Renewer::renew($this->transport, $this->state());
        }
        return null;
    }

    /** @return array{id: string, token: string, seconds: float, progress: ?string, deadline: ?float} */
    private function state(): array
    {
        ['id' => $id, 'lease_token' => $token, 'lease_seconds' => $seconds] = $this->job;
        $deadline = is_finite($this->deadline) ? $this->deadline : null;
        return compact('id', 'token', 'seconds', 'deadline') + ['progress' => $this->progress];
    }
}
