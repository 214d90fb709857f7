<?php

declare(strict_types=1);

namespace Jobgate\Internal;

use Jobgate\Exception\JobgateException;

/**
 * The worker's end of the process that renews its leases; see Renewer.
 *
 * It is a new PHP process. A timer's signal would cut a handler's sleeps and waits short, and a fork would close the
 * application's connections when it ended.
 *
 * @internal
 */
final class RenewerProcess
{
    /** The process reads nothing during a renewal. This is long enough for one that is answered promptly. */
    private const OFFER_SECONDS = 0.1;

    /** @var resource|null */
    private mixed $process = null;
    /** @var array<int, resource> */
    private array $pipes = [];
    private string $unsent = '';

    public function __construct(private readonly Transport $transport)
    {
    }

    /** Starts the process, or starts it again if something has killed it. */
    public function ensureRunning(): void
    {
        if ($this->process && proc_get_status($this->process)['running']) {
            return;
        }
        $this->stop();
        if (PHP_SAPI !== 'cli' || !function_exists('proc_open')) {
            throw new JobgateException('invalid_setting', 'A worker needs the command-line PHP, with proc_open.');
        }
        $descriptors = [['pipe', 'r'], ['pipe', 'w']] + array_fill_keys(self::openDescriptors(), ['null']);
        $this->process = proc_open(self::command(), $descriptors, $this->pipes) ?: null;
        $this->send($this->transport->settings());
        if (!$this->process || fgets($this->pipes[1]) !== "ready\n") {
            throw new JobgateException('renewer_failed', 'The process that renews leases did not start.');
        }
        stream_set_blocking($this->pipes[0], false);
        stream_set_blocking($this->pipes[1], false);
    }

    /** @param array<mixed>|null $message */
    public function send(?array $message): void
    {
        $this->unsent .= Json::encode($message) . "\n";
        $this->flush(INF);
    }

    /**
     * Drops the message if the process is behind with its reading, so that a gateway that hangs holds up no handler.
     *
     * @param array<mixed> $message
     */
    public function offer(array $message): void
    {
        if ($this->flush(0)) {
            $this->unsent = Json::encode($message) . "\n";
            $this->flush(self::OFFER_SECONDS);
        }
    }

    /** Passes on as many lines as the process has room for. It never waits. */
    public function offerLog(LogLines $lines): void
    {
        while ($this->flush(0) && $page = $lines->page()) {
            $this->unsent = Json::encode(['log' => $page]) . "\n";
            $lines->forget($page);
        }
    }

    /** The newest code that has come for this lease since the last call. It never waits. */
    public function newsOf(string $token): ?string
    {
        $code = null;
        while ($this->process && ($line = fgets($this->pipes[1])) !== false) {
            $code = str_starts_with($line, "$token ") ? trim(substr($line, strlen($token))) : $code;
        }
        return $code;
    }

    public function stop(): void
    {
        if ($this->process) {
            // It holds nothing now, and a child that a handler forked may be keeping its input open.
            proc_get_status($this->process)['running'] && proc_terminate($this->process, 9);
            proc_close($this->process);
            $this->process = null;
            $this->unsent = '';
        }
    }

    /** Says whether everything was written in time. */
    private function flush(float $withinSeconds): bool
    {
        $deadline = Clock::now() + $withinSeconds;
        while ($this->unsent !== '') {
            // If the process has died, the lease lapses and the next job starts another process.
            $written = $this->process ? @fwrite($this->pipes[0], $this->unsent) : false;
            $this->unsent = $written === false ? '' : substr($this->unsent, $written);
            if ($written === 0) {
                if (Clock::now() >= $deadline) {
                    return false;
                }
                Clock::sleep(0.001);
            }
        }
        return true;
    }

    /** @return list<string> */
    private static function command(): array
    {
        $settings = ['display_errors' => 'stderr', 'allow_url_fopen' => '1'];
        foreach (['openssl.cafile', 'openssl.capath'] as $name) {
            $settings[$name] = (string) ini_get($name);
        }
        $command = [PHP_BINARY, ...(php_ini_loaded_file() ? ['-c', php_ini_loaded_file()] : [])];
        foreach ($settings as $name => $value) {
            array_push($command, '-d', "$name=$value");
        }
        $program = 'require $argv[1]; ' . Renewer::class . '::main();';
        return [...$command, '-r', $program, dirname(__DIR__, 2) . '/autoload.php'];
    }

    /**
     * The application's files and sockets. A child that inherited them would keep each open, with its locks, after
     * the application had closed it.
     *
     * @return list<int>
     */
    private static function openDescriptors(): array
    {
        $numbers = array_map(static fn (string $path): int => (int) basename($path), glob('/dev/fd/*') ?: []);
        return array_values(array_filter($numbers, static fn (int $n): bool => $n > 2 && file_exists("/dev/fd/$n")));
    }
}
