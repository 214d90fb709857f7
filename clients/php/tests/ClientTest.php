<?php

declare(strict_types=1);

use Jobgate\Client;
use Jobgate\Context;
use Jobgate\Exception\ApiError;
use Jobgate\Exception\JobFailed;
use Jobgate\Exception\OutcomeUnknown;
use Jobgate\NewJob;
use Jobgate\NewStep;

require_once __DIR__ . '/GatewayTestCase.php';

final class ClientTest extends GatewayTestCase
{
    public function testAGroupGetsLimitsOfItsOwnAndAPauseThatKeepsThem(): void
    {
        $this->client->request('PATCH', "/v1/queues/$this->queue", ['group_running' => 1]);
        $this->client->setGroup($this->queue, $name = 'acme/東京', groupRunning: 20);
        self::assertSame('paused', $this->client->pauseGroup($this->queue, $name)['held_by']);
        self::assertFalse($this->client->resumeGroup($this->queue, $name)['paused']);
        self::assertSame(20, $this->client->getGroup($this->queue, $name)['in_force']['group_running']);
        self::assertSame(1, $this->client->setGroup($this->queue, $name)['in_force']['group_running']);
    }

    public function testAJobHasItsCost(): void
    {
        self::assertSame(9, $this->client->get($this->client->enqueue('t', queue: $this->queue, cost: 9))->cost);
    }

    public function testOptionsReachTheGatewayAndZeroIsAKeyLikeAnyOther(): void
    {
        $this->client->request('PATCH', "/v1/queues/$this->queue", ['group_concurrency' => 1]);
        $runAt = new DateTimeImmutable('2035-01-31T09:00:00+05:30');
        $options = ['version' => 3, 'priority' => 5, 'runAt' => $runAt, 'maxAttempts' => 2, 'uniqueKey' => 0];
        $sent = $this->enqueue('t', [1.0, PHP_INT_MAX], ...$options, group: 7, metadata: ['tags' => ['a']]);
        $job = $this->client->get($sent);
        self::assertSame(
            [3, 5, 2, '0', '7', [1.0, PHP_INT_MAX], ['tags' => ['a']]],
            [$job->version, $job->priority, $job->maxAttempts, $job->uniqueKey, $job->group, $job->payload,
                $job->metadata],
        );
        self::assertEquals($runAt, $job->runAt);
        self::assertTrue($this->enqueue('t', ...$options)->duplicate);
        self::thrown('wait_timeout', fn () => $this->client->wait($sent, 0.05));
        self::assertSame('cancelled', $this->client->cancel($sent->id)->state);
        self::assertInstanceOf(JobFailed::class, self::thrown('cancelled', fn () => $this->client->result($sent)));
    }

    public function testARefusalCarriesTheProblemsCodeAndPointer(): void
    {
        $jobs = [new NewJob('t'), new NewJob('t', priority: 5000)];
        $error = self::thrown('invalid_request', fn () => $this->client->enqueueMany($jobs));
        self::assertInstanceOf(ApiError::class, $error);
        self::assertSame([422, '/jobs/1/priority'], [$error->status, $error->errors[0]['pointer']]);
        self::thrown('not_found', fn () => $this->client->get('../queues?a'));
    }

    public function testALostReplyMakesNoSecondJob(): void
    {
        $lossy = new Client(getenv('CLOSED_URL') . ', ' . getenv('LOSES_FIRST_REPLY_URL') . '/');
        self::assertTrue($lossy->enqueue('t', queue: $this->queue)->duplicate);
        $batch = $lossy->enqueueMany([new NewJob('t', queue: $this->queue), new NewJob('t', queue: $this->queue)]);
        self::assertSame([true, true], array_column($batch, 'duplicate'));
        self::assertCount(3, $this->jobsInQueue());
    }

    public function testAnUnknownOutcomeGivesTheKeyWithWhichToSendTheJobAgain(): void
    {
        $deaf = new Client(getenv('LOSES_EVERY_REPLY_URL'), retrySeconds: 0);
        $unknown = self::thrown('outcome_unknown', fn () => $deaf->enqueue('t', queue: $this->queue));
        self::assertInstanceOf(OutcomeUnknown::class, $unknown);
        self::assertTrue($this->enqueue('t', idempotencyKey: $unknown->idempotencyKey)->duplicate);
        $patient = new Client(getenv('LOSES_EVERY_REPLY_URL'));
        $job = ['type' => 't', 'queue' => $this->queue];
        self::thrown('outcome_unknown', fn () => $patient->request('POST', '/v1/jobs', $job));
        self::assertCount(2, $this->jobsInQueue());
    }

    public function testAWrongSettingIsNamed(): void
    {
        self::thrown('unreachable', fn () => (new Client(getenv('CLOSED_URL'), retrySeconds: 0))->enqueue('t'));
        foreach (['localhost:7470', '/tmp', 'php://memory', ''] as $url) {
            self::thrown('invalid_setting', fn () => new Client($url), 'JOBGATE_URL');
        }
        self::thrown('invalid_setting', fn () => new Client(key: "a\r\nb: c"), 'JOBGATE_KEY');
        self::thrown('invalid_value', fn () => (new Client(retrySeconds: 0))->request('GET', 'v1/queues'), 'slash');
    }

    public function testAKeyIsHeldAfterItsJobHasFinished(): void
    {
        $first = $this->enqueue('t', 1, uniqueKey: 'event', uniqueForSeconds: 600);
        $this->client->cancel($first);
        self::assertTrue($this->enqueue('t', 2, uniqueKey: 'event', uniqueForSeconds: 600)->duplicate);
    }

    public function testARepeatReplacesAWaitingJob(): void
    {
        $debounce = ['uniqueKey' => 'k', 'onDuplicate' => 'replace', 'delaySeconds' => 600, 'maxDelaySeconds' => 900];
        $first = $this->enqueue('t', 1, ...$debounce);
        self::assertTrue($this->enqueue('t', 2, ...$debounce)->replaced);
        self::assertSame(2, $this->client->get($first)->payload);
    }

    public function testAWorkflowGrowsFromAProducerAndFromAHandler(): void
    {
        $job = fn (string $type, int $number = 0) => new NewJob($type, $number, queue: $this->queue);
        $workflow = (new Client(getenv('LOSES_FIRST_REPLY_URL')))->submitWorkflow([
            'split' => new NewStep([$job('split', 2)]),
            'rows' => new NewStep(after: ['split'], open: true),
            'sum' => new NewStep([$job('sum')], after: ['rows']),
            'alert' => new NewStep([$job('alert')], after: ['rows'], when: 'failed', allowsRetry: true),
        ], name: $this->queue);
        self::assertTrue($workflow->steps['alert']->allowsRetry);
        self::assertCount(1, $this->client->request('GET', "/v1/workflows?name=$this->queue")['workflows']);
        $this->client->addToStep($workflow, 'rows', [$job('row', 10)]);
        self::assertFalse($this->client->closeStep($workflow, 'rows')->steps['rows']->open);
        $worker = $this->worker()
            ->handleType('split', fn (int $n, Context $context) => $context->addToStep('rows', [$job('row', $n)]))
            ->handleType('row', fn (int $number) => $number * 2)
            ->handleType('sum', function (int $_, Context $context): int {
                $context->enqueue('afterwards', queue: $this->queue);
                $rows = iterator_to_array($this->client->workflowResults($context->workflowId, 'rows'));
                return array_sum(array_column($rows, 'result'));
            })
            ->handleType('afterwards', fn () => null);
        self::assertSame(5, $worker->run(maxJobs: 5));
        $finished = $this->client->waitForWorkflow($workflow, 60);
        self::assertSame(['succeeded', 'not_needed'], [$finished->state, $finished->steps['alert']->errorCode]);
        self::assertSame(24, $this->client->result($workflow->steps['sum']->jobIds[0]));
    }

    public function testAWorkflowsResultsAreReadPastTheFirstPage(): void
    {
        $workflow = $this->client->submitWorkflow([new NewStep(array_fill(0, 101, new NewJob('t')))]);
        $this->client->cancelWorkflow($workflow);
        self::assertSame('cancelled', $this->client->getWorkflow($workflow->id)->state);
        self::assertCount(101, iterator_to_array($this->client->workflowResults($workflow)));
    }

    /** @return list<array<string, mixed>> */
    private function jobsInQueue(): array
    {
        return $this->client->request('GET', "/v1/jobs?queue=$this->queue")['jobs'];
    }
}
