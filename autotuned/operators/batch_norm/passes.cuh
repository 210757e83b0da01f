// The arithmetic of each direction: what it sums, and what follows from the sums.

INLINE float ratio(float a, float b) { return __fdividef(a, b); }
INLINE double ratio(double a, double b) { return a / b; }

// What `result` needs to know of a channel.
struct alignas(16) Line { Acc mean, scale, shift, slope; };

struct Forward {
    static constexpr int INPUTS = 1;
    const T* inputs[INPUTS];
    T* output;
    Acc *running_mean, *running_var;
    const Acc *weight, *bias;
    Acc *mean, *inv_std;
    Acc momentum;
    double eps;

    struct Given { Acc weight, bias, mean, variance; };
    struct Sums {
        Acc count, mean, squares;  // of the distances from the mean

        INLINE void merge(const Sums& other) {
            Acc total = count + other.count, distance = other.mean - mean;
            Acc move = count == 0 ? distance : distance * ratio(other.count, total);
            squares += other.squares + move * (distance * count);
            mean += move, count = total;
        }
    };

    INLINE Given given(i64 c) const {
        return {weight ? weight[c] : 1, bias ? bias[c] : 0,
                running_mean ? running_mean[c] : 0, running_var ? running_var[c] : 0};
    }
    INLINE Sums empty(i64) const { return {}; }

    // Welford's update, a batch at a time: distances are from the mean so far, so nothing large is ever squared.
    template <class Bits, int DEPTH, int LANES>
    static INLINE void add(Sums (&sums)[LANES], const Bits (&batch)[DEPTH][INPUTS], int items) {
        constexpr int SHARE = WIDTH<Bits> / LANES;
        Acc x[WIDTH<Bits>], linear[LANES] = {}, squares[LANES] = {};
        if (sums[0].count == 0) {
            unpack(batch[0][0], x);
            UNROLLED(i, WIDTH<Bits>) sums[i / SHARE].mean += x[i] / SHARE;
        }
        UNROLLED(item, DEPTH) if (item < items) {
            unpack(batch[item][0], x);
            UNROLLED(i, WIDTH<Bits>) {
                Acc distance = x[i] - sums[i / SHARE].mean;
                linear[i / SHARE] += distance, squares[i / SHARE] += distance * distance;
            }
        }
        Acc count = sums[0].count + items * SHARE, each = ratio(Acc(1), count);
        UNROLLED(lane, LANES) {
            Acc move = linear[lane] * each;
            sums[lane] = {count, sums[lane].mean + move, sums[lane].squares + (squares[lane] - move * linear[lane])};
        }
    }

    INLINE Line conclude(const Schedule& s, i64 c, const Given& given, const Sums& sums, bool publishes) const {
        Acc squares = sums.squares < 0 ? 0 : sums.squares;
        Acc centre = s.training ? sums.mean : given.mean;
        Acc variance = s.training ? squares / s.count : given.variance, inverse = 1 / sqrt(variance + Acc(eps));
        // Constant data is normalized to 0 even where eps is 0, or too small for Acc.
        if (s.training && variance == 0) inverse = eps == 0 ? 0 : min(rsqrt(eps), 1e30);
        if (publishes) mean[c] = centre, inv_std[c] = inverse;
        if (publishes && s.training && running_mean) {
            running_mean[c] = (1 - momentum) * given.mean + momentum * centre;
            running_var[c] = (1 - momentum) * given.variance + momentum * (squares / (s.count - 1));
        }
        return {centre, inverse * given.weight, given.bias, 0};
    }
    static INLINE Acc result(const Schedule&, const Line& line, Acc x, Acc) {
        return (x - line.mean) * line.scale + line.shift;
    }
};

struct Backward {
    static constexpr int INPUTS = 2;
    const T* inputs[INPUTS];  // dy, x
    T* output;
    const Acc *weight, *mean, *inv_std;
    Acc *dweight, *dbias;

    struct Given { Acc weight, mean, inv_std; };
    struct Sums {
        Acc dy, products, mean;  // products are dy * (x - mean), and only `add` reads the mean

        INLINE void merge(const Sums& other) { dy += other.dy, products += other.products; }
    };

    INLINE Given given(i64 c) const { return {weight ? weight[c] : 1, mean[c], inv_std[c]}; }
    INLINE Sums empty(i64 c) const { return {0, 0, mean[c]}; }

    template <class Bits, int DEPTH, int LANES>
    static INLINE void add(Sums (&sums)[LANES], const Bits (&batch)[DEPTH][INPUTS], int items) {
        constexpr int SHARE = WIDTH<Bits> / LANES;
        Sums added[LANES] = {};
        UNROLLED(item, DEPTH) if (item < items) {
            Acc dy[WIDTH<Bits>], x[WIDTH<Bits>];
            unpack(batch[item][0], dy), unpack(batch[item][1], x);
            UNROLLED(i, WIDTH<Bits>) added[i / SHARE].merge({dy[i], dy[i] * (x[i] - sums[i / SHARE].mean)});
        }
        UNROLLED(lane, LANES) sums[lane].merge(added[lane]);
    }

    INLINE Line conclude(const Schedule& s, i64 c, const Given& given, const Sums& sums, bool publishes) const {
        Acc scale = given.weight * given.inv_std, gradient = sums.products * given.inv_std, each = -scale / s.count;
        if (publishes) dweight[c] = gradient, dbias[c] = sums.dy;
        return {given.mean, scale, sums.dy * each, gradient * each * given.inv_std};
    }
    static INLINE Acc result(const Schedule& s, const Line& line, Acc dy, Acc x) {
        return dy * line.scale + (s.training ? (x - line.mean) * line.slope + line.shift : 0);
    }
};
