// What the kernels on rows share. `a.lanes` threads take one row, WIDTH elements at a time, and
// pass over it more than once: after the first time it comes from the cache.

using W = Wide<T>;
using Values = Run<W, WIDTH>;

DEVICE f32 exponential(f32 x) { return expf(x); }
DEVICE f64 exponential(f64 x) { return exp(x); }
DEVICE f32 logarithm(f32 x) { return logf(x); }
DEVICE f64 logarithm(f64 x) { return log(x); }
DEVICE f32 root(f32 x) { return sqrtf(x); }
DEVICE f64 root(f64 x) { return sqrt(x); }

struct Row {
    idx number, columns;
    int lane, lanes;

    // Threads past the last row still meet the barriers, with an empty row.
    DEVICE explicit Row(const Args& a) : lane(threadIdx.x % a.lanes), lanes(a.lanes) {
        number = (idx)blockIdx.x * (THREADS / lanes) + (idx)threadIdx.x / lanes;
        columns = number < a.rows ? a.columns : 0;
        if (columns == 0) number = 0;
    }

    // Whether this thread writes the row's statistics.
    DEVICE bool leads() const { return lane == 0 && columns > 0; }

    template <class F> DEVICE void each_run(F visit) const {
        for (idx column = lane * WIDTH; column < columns; column += lanes * WIDTH) visit(column);
    }

    DEVICE Values get(const Array<T, 2>& x, idx column) const {
        return widen(load<WIDTH, Packed>(x.at(number, column), 1));
    }

    DEVICE void set(const Array<T, 2>& y, idx column, const Values& values) const {
        store_wide<Packed>(y.at(number, column), 1, values);
    }

    DEVICE W total(W part) const { return across(part, 1, lanes, [](W x, W y) { return x + y; }); }

    // The sum over the row of `term(x)`.
    template <class F> DEVICE W sum(const Array<T, 2>& x, F term) const {
        Values parts = {};
        each_run([&](idx column) {
            const Values values = get(x, column);
            UNROLL for (int i = 0; i < WIDTH; i++) parts[i] += term(values[i]);
        });
        UNROLL for (int i = 1; i < WIDTH; i++) parts[0] += parts[i];
        return total(parts[0]);
    }

    // In one pass: the greatest element, and the sum of exp(x - greatest).
    DEVICE void soft_total(const Array<T, 2>& x, W& greatest, W& sum) const {
        // Subtracting minus infinity from itself would make NaN.
        auto usable = [](W x) { return x == -infinity() ? 0 : x; };
        W own = -infinity();
        sum = 0;
        each_run([&](idx column) {
            const Values values = get(x, column);
            const W before = own;
            UNROLL for (int i = 0; i < WIDTH; i++) own = values[i] > own ? values[i] : own;
            sum *= exponential(before - usable(own));
            UNROLL for (int i = 0; i < WIDTH; i++) sum += exponential(values[i] - usable(own));
        });
        greatest = across(own, 1, lanes, [](W x, W y) { return x > y ? x : y; });
        sum = total(sum * exponential(own - usable(greatest)));
    }
};
