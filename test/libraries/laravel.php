<?php
// A small application of Laravel's database queue on DATABASE_URL:
//
//   php laravel.php migrate | work-eagerly | add | add-flaky | add-endless
require 'Illuminate/Queue/autoload.php';
require 'Illuminate/Events/autoload.php';

use Illuminate\{Container\Container, Database, Events, Queue, Support\Facades\Facade};

class Mail
{
    public function fire($job, $verb)
    {
        if ($verb === 'add-flaky' && $job->attempts() === 1) {
            throw new RuntimeException('flaky');
        }
        if ($verb === 'add-endless') {
            echo "started\n";
            sleep(3600);
        }
        echo "handled\n";
        $job->delete();
    }
}

class Reporter implements Illuminate\Contracts\Debug\ExceptionHandler
{
    public function report(Throwable $e) { echo "error: {$e->getMessage()}\n"; }
    public function shouldReport(Throwable $e) { return true; }
    public function render($request, Throwable $e) {}
    public function renderForConsole($output, Throwable $e) {}
}

$app = new Container();
$database = new Database\Capsule\Manager($app);
$database->addConnection(['driver' => 'pgsql', 'url' => getenv('DATABASE_URL'), 'schema' => 'public']);
$app['db'] = $database->getDatabaseManager();
$app['events'] = new Events\Dispatcher($app);
$queues = new Queue\Capsule\Manager($app);
$queues->addConnection(['driver' => 'database', 'table' => 'jobs', 'queue' => 'default', 'retry_after' => 90]);

$verb = $argv[1];
if ($verb === 'migrate') {
    // These are the migrations that `artisan queue:table` and its like would write.
    Facade::setFacadeApplication($app);
    foreach (['jobs' => 'jobs', 'failed_jobs' => 'failed_jobs', 'batches' => 'job_batches'] as $stub => $table) {
        $source = file_get_contents("Illuminate/Queue/Console/stubs/$stub.stub", true);
        eval('?>' . strtr($source, ['{{table}}' => $table, '{{tableClassName}}' => $stub]));
        (new ("Create{$stub}Table"))->up();
    }
} elseif ($verb === 'work-eagerly') {
    $worker = new Queue\Worker($queues->getQueueManager(), $app['events'], new Reporter(), fn () => false);
    $worker->daemon('default', 'default', new Queue\WorkerOptions(sleep: 0.2, maxTries: 2));
} else {
    $queues->getConnection()->push('Mail', $verb);
}
