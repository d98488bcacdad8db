// The gradient of a normalisation's input. Those of its weight and bias are a reduce.

KERNEL(a) {
    const Row row(a);
    const W mean = *a.mean.at(row.number), rstd = *a.rstd.at(row.number);
    auto each_pair = [&](auto visit) {
        row.each_run([&](idx column) {
            Values grad = row.get(a.grad, column), normal = row.get(a.x, column);
            const Values weight = row.get(a.weight, column);
            UNROLL for (int i = 0; i < WIDTH; i++) {
                grad[i] *= weight[i];
                normal[i] = (normal[i] - mean) * rstd;
            }
            visit(column, grad, normal);
        });
    };

    W shift = 0, stretch = 0;
    each_pair([&](idx, const Values& grad, const Values& normal) {
        UNROLL for (int i = 0; i < WIDTH; i++) {
            shift += grad[i];
            stretch = mul_add(grad[i], normal[i], stretch);
        }
    });
    shift = a.centered ? row.total(shift) / a.columns : 0;
    stretch = row.total(stretch) / a.columns;

    each_pair([&](idx column, Values grad, const Values& normal) {
        UNROLL for (int i = 0; i < WIDTH; i++) grad[i] = mul_add(-stretch, normal[i], grad[i] - shift) * rstd;
        row.set(a.dx, column, grad);
    });
}
