// Layer or RMS normalisation. Weight and bias are broadcast over the rows.

KERNEL(a) {
    const Row row(a);
    // Measured from one of their own, equal values have an exact mean.
    const W origin = row.get(a.x, 0)[0];
    const W mean = a.centered ? origin + row.sum(a.x, [&](W x) { return x - origin; }) / a.columns : 0;
    const W variance = row.sum(a.x, [&](W x) { return (x - mean) * (x - mean); }) / a.columns;
    const W rstd = 1 / root(variance + a.eps);
    row.each_run([&](idx column) {
        Values y = row.get(a.x, column);
        const Values weight = row.get(a.weight, column), bias = row.get(a.bias, column);
        UNROLL for (int i = 0; i < WIDTH; i++) y[i] = mul_add((y[i] - mean) * rstd, weight[i], bias[i]);
        row.set(a.y, column, y);
    });
    if (row.leads()) {
        *a.mean.at(row.number) = mean;
        *a.rstd.at(row.number) = rstd;
    }
}
