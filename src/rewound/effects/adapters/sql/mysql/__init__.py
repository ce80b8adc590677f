"""MySQL and MariaDB, through PyMySQL and mysqlclient, whose cursors are much alike."""
