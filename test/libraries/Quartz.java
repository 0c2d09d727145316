// A small Quartz application on DATABASE_URL:
//
//   java Quartz migrate | work-eagerly | add
import java.net.URI;
import java.sql.*;
import java.util.Properties;
import org.quartz.*;
import org.quartz.impl.StdSchedulerFactory;

public class Quartz {
    public static class Mail implements Job {
        public void execute(JobExecutionContext context) {
            System.out.println("handled");
        }
    }

    public static class Database implements org.quartz.utils.ConnectionProvider {
        public Connection getConnection() throws SQLException {
            URI url = URI.create(System.getenv("DATABASE_URL"));
            return DriverManager.getConnection("jdbc:postgresql://" + url.getHost() + ":" + url.getPort() + url.getPath(), url.getUserInfo(), "");
        }

        public void initialize() {}

        public void shutdown() {}
    }

    public static void main(String[] args) throws Exception {
        if (args[0].equals("migrate")) {
            byte[] schema = Job.class.getResourceAsStream("impl/jdbcjobstore/tables_postgres.sql").readAllBytes();
            new Database().getConnection().createStatement().execute(new String(schema));
            return;
        }
        Properties settings = new Properties();
        settings.put("org.quartz.scheduler.idleWaitTime", "1000");
        settings.put("org.quartz.threadPool.threadCount", "1");
        settings.put("org.quartz.jobStore.class", "org.quartz.impl.jdbcjobstore.JobStoreTX");
        settings.put("org.quartz.jobStore.driverDelegateClass", "org.quartz.impl.jdbcjobstore.PostgreSQLDelegate");
        settings.put("org.quartz.jobStore.useDBLocks", "true");
        settings.put("org.quartz.jobStore.dataSource", "main");
        settings.put("org.quartz.dataSource.main.connectionProvider.class", Database.class.getName());
        Scheduler scheduler = new StdSchedulerFactory(settings).getScheduler();
        if (args[0].equals("add")) {
            scheduler.scheduleJob(JobBuilder.newJob(Mail.class).build(), TriggerBuilder.newTrigger().startNow().build());
            System.exit(0);
        }
        scheduler.start();
    }
}
