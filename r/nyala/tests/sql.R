stopifnot(
  identical(nyala:::quote_path("a.b`c"), "`a`.`b``c`"),
  identical(nyala:::literals(c("it's \\", NA)), c("'it\\'s \\\\'", "NULL")),
  identical(nyala:::literals(c(3, 0.5, NA)), c("3", "CAST('0.5' AS DOUBLE)", "NULL")),
  identical(nyala:::literals(as.Date("2026-01-02")), "DATE '2026-01-02'"),
  inherits(try(nyala:::literals(Sys.time()), silent = TRUE), "try-error")
)
