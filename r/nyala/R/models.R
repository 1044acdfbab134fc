nyala_train <- function(connection, model, algorithm, query, ..., replace = FALSE) {
  options <- list(...)
  if (sum(nzchar(names(options))) < length(options) || any(lengths(options) != 1)) {
    stop("Each option needs a name and one value", call. = FALSE)
  }
  pairs <- paste(quote_name(names(options)), "=", vapply(options, literals, ""), collapse = ", ")
  nyala_query(connection, paste(
    "CREATE", if (replace) "OR REPLACE", "MODEL", quote_path(model), "USING", quote_name(algorithm),
    if (length(options) > 0) paste0("OPTIONS (", pairs, ")"), "AS", query
  ))
  facts <- nyala_query(connection, paste("DESCRIBE MODEL", quote_path(model)))
  if (identical(facts$value[facts$name == "converged"], "false")) {
    warning("The training has not converged", call. = FALSE)
  }
  invisible(facts)
}

nyala_predict <- function(connection, model, query, type = c("value", "probability", "distance")) {
  suffix <- switch(match.arg(type), value = "", probability = "_probability", distance = "_distance")
  nyala_query(connection, sprintf(
    "SELECT *, predict%s(%s) AS prediction FROM (%s\n) given", suffix, quote_path(model), query
  ))
}

nyala_evaluate <- function(connection, model, query) {
  nyala_query(connection, paste("EVALUATE MODEL", quote_path(model), "ON", query))
}

nyala_contents <- function(connection, model) {
  # Rules and factors are arrays, which `*` would leave out.
  RJDBC::dbSendUpdate(connection, "SET EXPAND_COMPLEX_TYPES=true")
  on.exit(RJDBC::dbSendUpdate(connection, "UNSET EXPAND_COMPLEX_TYPES"))
  nyala_query(connection, sprintf("SELECT * FROM model_contents(%s)", quote_path(model)))
}
