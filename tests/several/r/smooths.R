# Writes smooths.json from table.csv, a few columns of tests.several.reference.table(), with mode as a code from 0.
# Run in this folder: Rscript smooths.R
suppressMessages(library(mgcv))
d <- transform(read.csv("table.csv"), cube = x^3)
fits <- list(
  gaussian = gam(list(amount ~ s(x, bs = "cr"), ~ s(z, bs = "cr")), family = gaulss(b = 1e-9), data = d),
  multinomial = gam(list(mode ~ s(cube, bs = "cr"), ~ s(cube, bs = "cr")), family = multinom(K = 2), data = d)
)
lines <- sapply(names(fits), function(name) sprintf('"%s": [%s]', name, toString(round(summary(fits[[name]])$edf, 5))))
writeLines(paste0("{", toString(lines), "}"), "smooths.json")
