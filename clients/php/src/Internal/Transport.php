<?php

declare(strict_types=1);

namespace Jobgate\Internal;

use Jobgate\Exception\ApiError;
use Jobgate\Exception\JobgateException;
use Jobgate\Exception\OutcomeUnknown;
use Jobgate\Exception\Unreachable;
use SensitiveParameter;
use Throwable;

/** @internal Calls to one of several gateways, and when to send one again. */
final class Transport
{
    private const TRY_LATER = [429, 502, 503, 504];
    /** PHP tells of a failed connection only in a warning's words. Any other failure may have come after the send. */
    private const NOT_SENT = '/refused|getaddrinfo|unreachable|No route|enable crypto|wrapper/i';

    /** @var list<string> */
    private readonly array $urls;
    private readonly string $key;
    private readonly string $tenant;
    private int $current = 0;

    /** @param string|list<string>|null $url */
    public function __construct(
        string|array|null $url,
        #[SensitiveParameter] ?string $key,
        ?string $tenant,
        public readonly float $requestSeconds,
        public readonly float $retrySeconds,
    ) {
        $url ??= self::variable('JOBGATE_URL') ?: 'http://127.0.0.1:7470';
        $urls = is_array($url) ? array_values($url) : preg_split('/[,\s]+/', $url, flags: PREG_SPLIT_NO_EMPTY);
        $this->urls = array_map(self::checkedUrl(...), $urls ?: ['']);
        $this->key = self::headerSetting($key, 'JOBGATE_KEY');
        $this->tenant = self::headerSetting($tenant, 'JOBGATE_TENANT');
    }

    /** @return list<mixed> The arguments with which another process makes the same transport. */
    public function settings(): array
    {
        return [$this->urls, $this->key, $this->tenant, $this->requestSeconds, $this->retrySeconds];
    }

    public static function path(string ...$segments): string
    {
        $encode = static fn (string $segment): string => $segment === '' ? '%20' : rawurlencode($segment);
        return '/v1/' . implode('/', array_map($encode, $segments));
    }

    /** Whether the gateway may only be away. A proxy can answer anything while the gateway behind it restarts. */
    public static function isOutage(JobgateException $error): bool
    {
        if ($error instanceof ApiError) {
            return (in_array($error->status, self::TRY_LATER, true) && !self::isOverQuota($error))
                || ($error->errorCode === 'unexpected_reply' && $error->status !== 413);
        }
        return $error instanceof Unreachable || $error instanceof OutcomeUnknown;
    }

    public static function isOverQuota(Throwable $error): bool
    {
        return $error instanceof ApiError && $error->errorCode === 'quota_exceeded';
    }

    /** Whether a gateway itself said to come back later. Its own words then tell what was done. */
    public static function isTurnedAway(JobgateException $error): bool
    {
        return $error instanceof ApiError && in_array($error->errorCode, ['shutting_down', 'overloaded'], true);
    }

    /**
     * Calls stay with one gateway until it fails. Each gateway is tried before the first pause.
     *
     * @param array<string, mixed>|null $body
     * @param list<string> $headers
     * @param float $waitSeconds How long the gateway may hold the request.
     * @param float|null $retrySeconds With 0, each gateway is tried once.
     * @param bool $repeatable False if a second copy could do harm.
     * @return array<string, mixed>
     */
    public function send(
        string $method,
        string $path,
        ?array $body = null,
        array $headers = [],
        float $waitSeconds = 0,
        ?float $requestSeconds = null,
        ?float $retrySeconds = null,
        bool $repeatable = true,
    ): array {
        $request = [
            'method' => $method,
            'header' => [...$this->headers(), ...$headers],
            'content' => $body === null ? '' : Json::encode($body),
            'timeout' => ($requestSeconds ?? $this->requestSeconds) + $waitSeconds,
            'ignore_errors' => true,
            'follow_location' => false,
        ];
        $unclear = $refusal = null;
        for ($tries = 1;; $tries++) {
            $url = $this->urls[$this->current];
            $retryAfter = 0;
            try {
                [$status, $text, $retryAfter] = self::exchange($url, $path, $request);
                return self::answerIn($status, $text, $url);
            } catch (ApiError $trouble) {
                if (!in_array($trouble->status, self::TRY_LATER, true)) {
                    throw $trouble;
                }
                if (self::isTurnedAway($trouble)) {
                    $refusal ??= $trouble;
                } elseif ($trouble->status !== 429) {
                    $unclear = $trouble;
                }
            } catch (Unreachable | OutcomeUnknown $trouble) {
                $unclear = $trouble instanceof OutcomeUnknown ? $trouble : $unclear;
            }
            $this->current = ($this->current + 1) % count($this->urls);
            $deadline ??= Clock::now() + ($retrySeconds ?? $this->retrySeconds);
            $rounds = $tries / count($this->urls);
            $delay = is_int($rounds) ? max($retryAfter, Clock::backoffSeconds($rounds)) : 0;
            if (($delay > 0 && Clock::now() + $delay > $deadline) || (($unclear || $refusal) && !$repeatable)) {
                throw $unclear ? self::asUnknown($unclear) : $refusal ?? $trouble;
            }
            Clock::sleep($delay);
        }
    }

    /** @return list<string> */
    private function headers(): array
    {
        return [
            'Content-Type: application/json',
            ...($this->key === '' ? [] : ["Authorization: Bearer $this->key"]),
            ...($this->tenant === '' ? [] : ["Jobgate-Tenant: $this->tenant"]),
        ];
    }

    /**
     * @param array<string, mixed> $request
     * @return array{int, string, int} The status, the body, and the seconds of Retry-After.
     */
    private static function exchange(string $url, string $path, #[SensitiveParameter] array $request): array
    {
        $warnings = [];
        // The application's own handler would turn a warning into an exception, or print it.
        set_error_handler(static function (int $level, string $message) use (&$warnings): bool {
            $warnings[] = preg_replace('/^fopen\(\S*\): (Failed to open stream: )?/', '', $message);
            return true;
        });
        try {
            $stream = fopen($url . $path, 'r', context: stream_context_create(['http' => $request]));
            $text = $stream ? (string) stream_get_contents($stream) : '';
            $head = $stream ? implode("\n", stream_get_meta_data($stream)['wrapper_data']) : '';
        } finally {
            restore_error_handler();
        }
        $number = static fn (string $start): int => preg_match("~^$start *(\d+)~mi", $head, $hit) ? (int) $hit[1] : 0;
        $status = $number('HTTP/\S+');
        if ($status && strlen($text) >= $number('Content-Length:')) {
            return [$status, $text, $number('Retry-After:')];
        }
        $cause = rtrim(implode('; ', $warnings), ".!\r\n") ?: 'the reply was cut short';
        $place = self::shown($url);
        throw !$stream && preg_match(self::NOT_SENT, $cause)
            ? new Unreachable('unreachable', "No gateway could be reached at $place: $cause. Check JOBGATE_URL.")
            : new OutcomeUnknown('outcome_unknown', "There was no clear answer from $place: $cause.");
    }

    /** @return array<string, mixed> */
    private static function answerIn(int $status, string $text, string $url): array
    {
        $answer = $status === 204 ? [] : Json::decode($text);
        if ($status < 300 && is_array($answer)) {
            return $answer;
        }
        if (is_string($answer['code'] ?? null) && is_string($answer['detail'] ?? null)) {
            $requestId = $answer['request_id'] ?? null;
            throw new ApiError($status, $answer['code'], $answer['detail'], $answer['errors'] ?? [], $requestId);
        }
        $detail = self::shown($url) . " answered $status, but not as a Jobgate gateway does. Check the URL.";
        throw new ApiError($status, 'unexpected_reply', $detail);
    }

    private static function asUnknown(JobgateException $trouble): OutcomeUnknown
    {
        return $trouble instanceof OutcomeUnknown ? $trouble : new OutcomeUnknown(
            $trouble instanceof ApiError ? $trouble->errorCode : 'outcome_unknown',
            "The call may have taken effect. One try ended with: {$trouble->getMessage()}",
            $trouble,
        );
    }

    /** Without a password that the URL may hold. */
    private static function shown(string $url): string
    {
        return preg_replace('~//[^/]*@~', '//', $url);
    }

    private static function checkedUrl(string $url): string
    {
        if (!preg_match('~^https?://[^/?#\s]+[^?#\s]*$~iD', $url) || parse_url($url) === false) {
            $message = "A gateway's URL (JOBGATE_URL) must look like http://127.0.0.1:7470 or https://jobs.example.";
            throw new JobgateException('invalid_setting', $message);
        }
        return rtrim($url, '/');
    }

    private static function headerSetting(#[SensitiveParameter] ?string $given, string $variable): string
    {
        $value = trim($given ?? self::variable($variable));
        if (preg_match('/[^ -~]/', $value)) {
            throw new JobgateException('invalid_setting', "$variable may hold only printable ASCII.");
        }
        return $value;
    }

    /** Symfony and Laravel put the settings of a .env file in $_ENV, where getenv() may not see them. */
    private static function variable(string $name): string
    {
        $value = getenv($name);
        return trim($value === false ? (string) ($_ENV[$name] ?? '') : $value);
    }
}
