ROWS_IN_ONE_INSERT <- 5000

nyala_connect <- function(host = "127.0.0.1", port = 21050, database = "default",
                          user = Sys.info()[["user"]], password = "", settings = character(),
                          jars = Sys.getenv("NYALA_JDBC_JARS")) {
  class_path <- list.files(jars, "\\.jar$", full.names = TRUE)
  if (length(class_path) == 0) {
    stop("`jars`, or NYALA_JDBC_JARS, must name a folder with Hive's JDBC driver", call. = FALSE)
  }
  if (any(grepl("[;?#]", c(host, names(settings), settings))) || grepl("/", host)) {
    stop("The host and the settings cannot hold the separators of a JDBC URL", call. = FALSE)
  }
  address <- sprintf("jdbc:hive2://%s:%d/", host, as.integer(port))
  url <- paste(c(address, sprintf("%s=%s", names(settings), settings)), collapse = ";")
  driver <- RJDBC::JDBC("org.apache.hive.jdbc.HiveDriver", class_path, identifier.quote = "`")
  connection <- DBI::dbConnect(driver, url, user, password)
  RJDBC::dbSendUpdate(connection, paste("USE", quote_name(database)))
  connection
}

nyala_query <- function(connection, sql) {
  DBI::dbGetQuery(connection, sql)
}

nyala_write <- function(connection, table, data) {
  columns <- paste(quote_name(names(data)), vapply(data, sql_type, ""), collapse = ", ")
  rows <- do.call(paste, c(unname(lapply(data, literals)), sep = ", "))
  nyala_query(connection, sprintf("CREATE TABLE %s (%s) STORED AS PARQUET", quote_path(table), columns))
  for (some in split(rows, (seq_along(rows) - 1) %/% ROWS_IN_ONE_INSERT)) {
    values <- paste0("(", some, ")", collapse = ", ")
    RJDBC::dbSendUpdate(connection, paste("INSERT INTO", quote_path(table), "VALUES", values))
  }
  invisible(table)
}
