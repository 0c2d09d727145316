<?php
// A small Symfony Messenger application on DATABASE_URL:
//
//   php symfony-messenger.php migrate | work-eagerly | add | add-failed
require 'Doctrine/DBAL/autoload.php';
require 'Symfony/Component/Messenger/Bridge/Doctrine/autoload.php';

use Symfony\Component\Messenger\Bridge\Doctrine\Transport\{DoctrineTransport, PostgreSqlConnection};
use Symfony\Component\Messenger\{Envelope, Handler, MessageBus, Middleware, Transport\Serialization\PhpSerializer, Worker};

class Mail {}

date_default_timezone_set('UTC'); // which Symfony uses by itself from 6.3 on

$verb = $argv[1];
$options = PostgreSqlConnection::buildConfiguration('doctrine://default', [
    'queue_name' => $verb === 'add-failed' ? 'failed' : 'default',
    'auto_setup' => false,
    'check_delayed_interval' => 200,
]);
$database = Doctrine\DBAL\DriverManager::getConnection(['url' => getenv('DATABASE_URL')]);
$transport = new DoctrineTransport(new PostgreSqlConnection($options, $database), new PhpSerializer());

if ($verb === 'migrate') {
    $transport->setup();
} elseif ($verb === 'work-eagerly') {
    $handlers = new Handler\HandlersLocator([Mail::class => [fn () => print "handled\n"]]);
    $bus = new MessageBus([new Middleware\HandleMessageMiddleware($handlers)]);
    (new Worker(['async' => $transport], $bus))->run(['sleep' => 200_000]);
} else {
    $transport->send(new Envelope(new Mail()));
}
