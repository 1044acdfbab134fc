# nyala's strings take backslash escapes, which DBI's own quoting does not write.

quote_name <- function(name) {
  paste0("`", gsub("`", "``", name, fixed = TRUE), "`")
}

# A name such as "sales.churn".
quote_path <- function(path) {
  stopifnot(is.character(path), length(path) == 1)
  paste(quote_name(strsplit(path, ".", fixed = TRUE)[[1]]), collapse = ".")
}

sql_type <- function(values) {
  if (is.factor(values) || is.character(values)) return("STRING")
  if (inherits(values, "Date")) return("DATE")
  if (is.logical(values)) return("BOOLEAN")
  if (is.object(values) || !is.numeric(values)) {
    stop("A column of class ", class(values)[1], " cannot be written", call. = FALSE)
  }
  if (is.integer(values)) "INT" else "DOUBLE"
}

literals <- function(values) {
  text <- switch(sql_type(values),
    STRING = paste0("'", gsub("(['\\\\])", "\\\\\\1", enc2utf8(as.character(values))), "'"),
    DATE = paste0("DATE '", format(values, "%Y-%m-%d"), "'"),
    DOUBLE = ifelse(is.finite(values) & values == round(values) & abs(values) < 2^53,
                    sprintf("%.0f", values), sprintf("CAST('%.17g' AS DOUBLE)", values)),
    as.character(values)
  )
  ifelse(is.na(values), "NULL", text)
}
