<?php

// Dispatches the arguments through Symfony Messenger, and prints what its worker then handles.

declare(strict_types=1);

use Symfony\Component\Messenger\Bridge\AmazonSqs\Transport\AmazonSqsTransportFactory;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Handler\HandlersLocator;
use Symfony\Component\Messenger\MessageBus;
use Symfony\Component\Messenger\Middleware\HandleMessageMiddleware;
use Symfony\Component\Messenger\Stamp\DelayStamp;
use Symfony\Component\Messenger\Transport\Serialization\PhpSerializer;
use Symfony\Component\Messenger\Worker;

require 'Symfony/Component/Messenger/autoload.php';
require 'Symfony/Component/Messenger/Bridge/AmazonSqs/autoload.php';

final class Note
{
    public function __construct(public string $text)
    {
    }
}

[, $queue, $delayed] = $argv;
$texts = array_slice($argv, 3);
$credentials = getenv('AWS_ACCESS_KEY_ID') . ':' . getenv('AWS_SECRET_ACCESS_KEY');
$endpoint = getenv('AWS_ENDPOINT_URL');
$host = substr($endpoint, strlen('http://'));
$dsn = parse_url($endpoint, PHP_URL_PATH)
    ? "sqs://$credentials@default/$queue?endpoint=$endpoint&wait_time=1"
    : "sqs://$credentials@$host/$queue?sslmode=disable&wait_time=1";
$transport = (new AmazonSqsTransportFactory())->createTransport($dsn, [], new PhpSerializer());

foreach ($texts as $text) {
    $transport->send(new Envelope(new Note($text), $text === $delayed ? [new DelayStamp(1000)] : []));
}
$counted = $transport->getMessageCount();

$handled = [];
$handle = function (Note $note) use (&$handled, &$worker, $texts): void {
    if (array_push($handled, $note->text) === count($texts)) {
        $worker->stop();
    }
};
$bus = new MessageBus([new HandleMessageMiddleware(new HandlersLocator([Note::class => [$handle]]))]);
$worker = new Worker(['sqs' => $transport], $bus);
$worker->run(['sleep' => 10000]);
echo json_encode(['counted' => $counted, 'handled' => $handled]);
