<?php

declare(strict_types=1);

namespace Jobgate\Internal;

use BackedEnum;
use Closure;
use DateTimeInterface;
use Jobgate\Exception\JobgateException;
use Jobgate\ListOf;
use Jobgate\MapOf;
use JsonSerializable;
use ReflectionClass;
use stdClass;
use Traversable;
use UnitEnum;

/** @internal Makes plain data from objects, and refuses what JSON would lose without a word. */
final class Dehydrator
{
    /** The gateway's own limit. It also ends the walk of an object that contains itself. */
    private const DEEPEST = 64;

    /**
     * @param bool $forHydration Whether a handler is to get the same objects back.
     * @param bool $mendsText Whether bytes that are not UTF-8 are replaced, and not refused.
     */
    private function __construct(private readonly bool $forHydration, private readonly bool $mendsText = false)
    {
    }

    public static function job(object $job): mixed
    {
        Hydrator::readerOf($job::class); // refuses a class that no handler could take
        $payload = (new self(true))->plain($job, '/payload', 0);
        ReadBack::check($job, $payload);
        return $payload;
    }

    /** For a value whose reader gets plain data. An object gives its public properties, or its jsonSerialize(). */
    public static function data(mixed $value, string $pointer): mixed
    {
        return (new self(false))->plain($value, $pointer, 0);
    }

    /** Progress is only shown, so a text that was cut within a character is mended. */
    public static function progress(mixed $value): mixed
    {
        return (new self(false, mendsText: true))->plain($value, '/progress', 0);
    }

    private function plain(mixed $value, string $at, int $depth): mixed
    {
        return match (true) {
            $depth > self::DEEPEST => throw self::refusal($at, 'is nested too deeply'),
            is_float($value) && !is_finite($value) => throw self::refusal($at, 'is not a finite number'),
            is_string($value) && $this->mendsText => Json::readable($value, strlen($value)),
            is_string($value) && !preg_match('//u', $value) => throw self::refusal($at, 'is not UTF-8; encode it'),
            $value === null, is_scalar($value) => $value,
            is_array($value) => $this->each($value, $at, $depth),
            $value instanceof DateTimeInterface => $value->format('Y-m-d\TH:i:s.uP'),
            $value instanceof BackedEnum => $value->value,
            $value instanceof UnitEnum => $value->name,
            $value instanceof stdClass => self::asObject($this->each((array) $value, $at, $depth)),
            $this->forHydration && is_object($value) => $this->fields($value, $at, $depth),
            $value instanceof JsonSerializable => $this->plain($value->jsonSerialize(), $at, $depth + 1),
            !is_object($value), $value instanceof Closure, $value instanceof Traversable
                => throw self::refusal($at, 'is a ' . get_debug_type($value) . ', which JSON cannot hold'),
            default => $this->publicProperties($value, $at, $depth),
        };
    }

    /**
     * @param array<mixed> $values
     * @return array<mixed>
     */
    private function each(array $values, string $at, int $depth): array
    {
        $plain = [];
        foreach ($values as $key => $value) {
            $key = $this->mendsText && is_string($key) ? Json::readable($key, strlen($key)) : $key;
            $plain[$key] = $this->plain($value, "$at/$key", $depth + 1);
        }
        return $plain;
    }

    /** @return array<mixed>|stdClass */
    private function fields(object $object, string $at, int $depth): array|stdClass
    {
        $values = [];
        foreach (Field::allOf($object::class) as $name => $field) {
            $pointer = "$at/$field->jsonName";
            $class = new ReflectionClass($field->declaration->getDeclaringClass()->name);
            $property = $class->hasProperty($name) ? $class->getProperty($name) : null;
            if (!$property?->isInitialized($object)) {
                throw self::refusal($pointer, "has no value, because the object has no property \$$name that is set");
            }
            $value = $property->getValue($object);
            $typeIsKnown = is_array($value) ? $field->items : !in_array("{$property->getType()}", ['', 'mixed'], true);
            if (!$typeIsKnown && self::holdsObjects($value)) {
                throw self::refusal($pointer, 'holds objects, so it needs a type, #[ListOf] or #[MapOf]');
            }
            $values[$field->jsonName] = self::shaped($value, $field);
        }
        return self::asObject($this->each($values, $at, $depth));
    }

    /** @return array<mixed>|stdClass */
    private function publicProperties(object $object, string $at, int $depth): array|stdClass
    {
        $fields = Field::allOf($object::class);
        $values = [];
        foreach (get_object_vars($object) as $name => $value) {
            $field = $fields[$name] ?? null;
            $values[$field->jsonName ?? $name] = self::shaped($value, $field);
        }
        return self::asObject($this->each($values, $at, $depth));
    }

    /** A list stays a JSON array after array_filter has left gaps in it, and an empty map stays a JSON object. */
    private static function shaped(mixed $value, ?Field $field): mixed
    {
        return match (true) {
            is_array($value) && $field?->items instanceof ListOf => array_values($value),
            is_array($value) && $field?->items instanceof MapOf => self::asObject($value),
            default => $value,
        };
    }

    /**
     * @param array<mixed> $values
     * @return array<mixed>|stdClass
     */
    private static function asObject(array $values): array|stdClass
    {
        return array_is_list($values) ? (object) $values : $values;
    }

    private static function holdsObjects(mixed $value): bool
    {
        return is_array($value)
            ? array_filter($value, self::holdsObjects(...)) !== []
            : is_object($value) && !$value instanceof stdClass;
    }

    private static function refusal(string $at, string $fault): JobgateException
    {
        return new JobgateException('invalid_value', "$at $fault.");
    }
}
