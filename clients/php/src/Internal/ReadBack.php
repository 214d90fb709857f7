<?php

declare(strict_types=1);

namespace Jobgate\Internal;

use DateTimeInterface;
use Jobgate\Exception\JobgateException;
use Jobgate\Exception\PermanentFailure;
use Jobgate\ListOf;
use stdClass;

/** @internal Reads a payload as a worker will, and refuses it unless that gives the object that it was made from. */
final class ReadBack
{
    /** @var array<string, true> The pairs of objects that have been compared, since an object may point back at its owner. */
    private array $compared = [];

    public static function check(object $job, mixed $payload): void
    {
        try {
            $received = Hydrator::readerOf($job::class)(Json::decode(Json::encode($payload)), '/payload');
        } catch (PermanentFailure $misfit) {
            $message = "A handler could not read this job. {$misfit->getMessage()}.";
            throw new JobgateException('invalid_value', $message, $misfit);
        }
        (new self())->compare($job, $received, '/payload');
    }

    private function compare(mixed $sent, mixed $received, string $at): void
    {
        // In plain data an object is an associative array.
        $sent = $sent instanceof stdClass && is_array($received) ? (array) $sent : $sent;
        if (is_array($sent) && is_array($received)) {
            $this->compareItems($sent, $received, $at);
        } elseif ($sent instanceof DateTimeInterface && $received instanceof DateTimeInterface) {
            $sent == $received || throw self::changed($at);
        } elseif (is_object($sent) && is_object($received) && $sent::class === $received::class) {
            $this->compareProperties($sent, $received, $at);
        } elseif ($sent !== $received && !(is_int($sent) && is_float($received) && $sent == $received)) {
            throw self::changed($at);
        }
    }

    /**
     * @param array<mixed> $sent
     * @param array<mixed> $received
     */
    private function compareItems(array $sent, array $received, string $at): void
    {
        foreach (array_keys($sent + $received) as $key) {
            if (!array_key_exists($key, $sent) || !array_key_exists($key, $received)) {
                throw self::changed("$at/$key");
            }
            $this->compare($sent[$key], $received[$key], "$at/$key");
        }
    }

    private function compareProperties(object $sent, object $received, string $at): void
    {
        $pair = spl_object_id($sent) . ' ' . spl_object_id($received);
        if ($sent !== $received && !isset($this->compared[$pair])) {
            $this->compared[$pair] = true;
            $this->compareItems(self::propertiesOf($sent), self::propertiesOf($received), $at);
        }
    }

    /** @return array<string, mixed> Private and inherited ones too, by their names in JSON. */
    private static function propertiesOf(object $object): array
    {
        $fields = Field::allOf($object::class);
        $properties = [];
        foreach (get_mangled_object_vars($object) as $mangled => $value) {
            $name = preg_replace('/^.*\x00/s', '', (string) $mangled);
            $field = $fields[$name] ?? null;
            $isList = is_array($value) && $field?->items instanceof ListOf;
            $properties[$field->jsonName ?? $name] = $isList ? array_values($value) : $value;
        }
        return $properties;
    }

    private static function changed(string $at): JobgateException
    {
        $advice = 'Make it a parameter that the constructor stores as it is, of a type that names its class.';
        return new JobgateException('invalid_value', "$at would not reach the handler as it is now. $advice");
    }
}
