// Each row's loss, from one pass over logits that stay in their own dtype. The backward is a map.

KERNEL(a) {
    const Row row(a);
    W greatest, sum;
    row.soft_total(a.logits, greatest, sum);
    if (!row.leads()) return;
    const i64 target = *a.target.at(row.number);
    W loss = 0;
    if (target != a.ignore_index && check_index(a.state, target, a.columns)) {
        loss = greatest - widen(*a.logits.at(row.number, (idx)target)) + logarithm(sum);
    }
    *a.loss.at(row.number) = loss;
    *a.logsumexp.at(row.number) = greatest + logarithm(sum);
}
