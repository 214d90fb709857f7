<?php

declare(strict_types=1);

use Jobgate\Job;
use Jobgate\ListOf;
use Jobgate\MapOf;

require_once __DIR__ . '/GatewayTestCase.php';
require_once __DIR__ . '/orders.php';

enum Suit
{
    case Hearts;
    case Spades;
}

#[Job('tree')]
final class Tree
{
    public int $visits = 0;

    public function __construct(
        public readonly int|string|Line $label = 0,
        private readonly ?Suit $suit = null,
        public readonly ?self $left = null,
        #[ListOf(Tree::class)] public readonly array $children = [],
        #[MapOf(DateTime::class)] public readonly ?array $dates = null,
        public readonly float $weight = 1.0,
        public readonly mixed $extra = null,
        public readonly int $count = 0,
    ) {
    }
}

#[Job('empty')]
final class Nothing
{
}

#[Job('abstract')]
final class Vague
{
    public function __construct(public readonly Countable $things)
    {
    }
}

#[Job('flagged')]
final class Flagged
{
    private bool $urgent = false;

    public function __construct(public readonly ?Price $price = null, public readonly Line|Gift|null $item = null)
    {
    }

    public function urgently(): self
    {
        $this->urgent = true;
        return $this;
    }
}

final class Price
{
    public readonly int $amount;

    public function __construct(int $amount)
    {
        $this->amount = $amount * 100;
    }
}

final class Gift
{
    public function __construct(public readonly string $sku, public readonly int $quantity)
    {
    }
}

final class HydrationTest extends GatewayTestCase
{
    public function testAHandlerGetsTheObjectThatWasSent(): void
    {
        $dates = ['0' => new DateTime('2030-01-31T09:00:00.123456-03:00')];
        $children = [new Tree('7'), new Tree(PHP_INT_MIN, dates: []), new Tree(new Line('é', 1))];
        $tree = new Tree('root', Suit::Spades, new Tree(7), $children, $dates, 0.1, ['a' => [1, null]]);
        $tree->visits = 3;
        $this->enqueue($tree);
        $this->enqueue(new Nothing());
        $this->enqueueText('empty', 'null');
        $worker = $this->worker()->handle(fn (Nothing $job) => null)->handle(function (Tree $job) use (&$received) {
            $received = $job;
        });
        self::assertSame(3, $worker->run(stopWhenEmpty: true));
        self::assertSame(var_export($tree, true), var_export($received, true));
    }

    public function testAPayloadThatWouldBeRoundedOrGuessedAtIsAMisfit(): void
    {
        $misfits = [
            '{"count": 9223372036854775808}' => '/payload/count',
            '{"count": 1e17}' => '/payload/count',
            '{"count": "7"}' => '/payload/count',
            '{"count": null}' => '/payload/count',
            '{"weight": 9007199254740993}' => '/payload/weight',
            '{"weight": 1e400}' => '/payload/weight',
            '{"label": {"sku": "a", "quantity": 0}}' => '/payload/label',
            '{"suit": "hearts"}' => '/payload/suit',
            '{"dates": {"a": "tomorrow"}}' => '/payload/dates/a',
            '{"dates": {"a": "2030-01-31T09:00:00"}}' => '/payload/dates/a',
            '{"children": {"a": {}}}' => '/payload/children',
            '{"children": [{"left": [1]}]}' => '/payload/children/0/left',
        ];
        $ids = array_map(fn ($payload) => $this->enqueueText('tree', $payload), array_keys($misfits));
        self::assertSame(0, $this->worker()->handle(fn (Tree $job) => null)->run(stopWhenEmpty: true));
        foreach (array_combine($ids, $misfits) as $id => $pointer) {
            self::thrown('invalid_payload', fn () => $this->client->result((string) $id), " $pointer: ");
        }
    }

    public function testPlainDataKeepsEveryDigitAndNamesNoClass(): void
    {
        $this->enqueueText('Tree', '[18446744073709551617, {"class": "Tree"}]');
        $this->worker()->handleType('Tree', function (array $payload) use (&$received) {
            $received = $payload;
        })->run(once: true);
        self::assertSame(['18446744073709551617', ['class' => 'Tree']], $received);
    }

    public function testWhatCouldNotArriveAsItWasSentIsRefusedByName(): void
    {
        $refused = [
            '/payload/extra' => new Tree(extra: [new Line('a', 1)]),
            '/payload/weight' => new Tree(weight: NAN),
            '/payload/urgent' => (new Flagged())->urgently(),
            '/payload/price/amount' => new Flagged(new Price(5)),
            '/payload/item' => new Flagged(item: new Gift('a', 1)),
            '/payload/left/label' => new Tree(left: new Tree("\xff")),
        ];
        foreach ($refused as $pointer => $job) {
            self::thrown('invalid_value', fn () => $this->enqueue($job), "$pointer ");
        }
        self::thrown('invalid_value', fn () => $this->enqueue('t', ['file' => STDIN]), '/payload/file');
        self::assertFalse($this->enqueue(new Flagged(item: new Line('a', 1)))->duplicate);
        self::thrown('invalid_class', fn () => $this->enqueue(new Line('a', 1)), '#[Job');
        self::thrown('invalid_class', fn () => $this->worker()->handle(fn (Vague $job) => null), 'Countable');
    }
}
