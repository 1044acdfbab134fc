\name{nyala}
\alias{nyala}
\alias{nyala_connect}
\alias{nyala_query}
\alias{nyala_write}
\alias{nyala_train}
\alias{nyala_predict}
\alias{nyala_evaluate}
\alias{nyala_contents}
\title{Queries and Models in a nyala Warehouse}
\description{
Models are trained and applied by the server, so their rows never come to R.
}
\usage{
nyala_connect(host = "127.0.0.1", port = 21050, database = "default",
              user = Sys.info()[["user"]], password = "", settings = character(),
              jars = Sys.getenv("NYALA_JDBC_JARS"))
nyala_query(connection, sql)
nyala_write(connection, table, data)
nyala_train(connection, model, algorithm, query, ..., replace = FALSE)
nyala_predict(connection, model, query, type = c("value", "probability", "distance"))
nyala_evaluate(connection, model, query)
nyala_contents(connection, model)
}
\arguments{
\item{host, port, database, user, password}{Where to connect, and as whom.}
\item{settings}{Those of Hive's JDBC URL, such as \code{c(ssl = "true")}.}
\item{jars}{A folder with the jars of Hive's JDBC driver.}
\item{connection}{A DBI connection, from \code{nyala_connect}.}
\item{sql}{A statement that gives rows.}
\item{table, model}{A name, perhaps with its database.}
\item{data}{A small data frame, for a new table.}
\item{algorithm}{As in \code{CREATE MODEL}, such as \code{"logistic_regression"}.}
\item{query}{A \code{SELECT} that gives the features, and to train or evaluate also the label.}
\item{\dots}{The algorithm's options.}
\item{replace}{Whether a model of that name is replaced.}
\item{type}{What to predict.}
}
\value{
\code{nyala_connect} gives a DBI connection, and \code{nyala_write} the table's name. The others give
a data frame: that of \code{nyala_train} describes the model, and that of \code{nyala_predict} has the
query's columns and \code{prediction}.
}
\examples{
if (nzchar(Sys.getenv("NYALA_PORT"))) {
  connection <- nyala_connect(port = Sys.getenv("NYALA_PORT"))
  flowers <- setNames(iris, gsub(".", "_", tolower(names(iris)), fixed = TRUE))
  nyala_write(connection, "flowers", flowers)

  everything <- "SELECT * FROM flowers"
  nyala_train(connection, "species", "logistic_regression", everything, label = "species", l2 = 0.5)
  print(nyala_contents(connection, "species"))
  print(nyala_evaluate(connection, "species", everything))
  predicted <- nyala_predict(connection, "species", everything)
  print(mean(predicted$prediction == predicted$species))

  nyala_query(connection, "DROP MODEL species")
  nyala_query(connection, "DROP TABLE flowers")
  DBI::dbDisconnect(connection)
}
}
