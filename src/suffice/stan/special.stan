// lgamma(x) less Stirling's approximation.
real lgamma_remainder(real x) {
  if (x < 20) return lgamma(x) - (x - 0.5) * log(x) + x - 0.5 * log(2 * pi());
  real u = inv_square(x);  // Abramowitz and Stegun 6.1.41.
  return (1.0 / 12 - u * (1.0 / 360 - u * (1.0 / 1260 - u * (1.0 / 1680 - u / 1188)))) / x;
}

// lgamma(x + k) - lgamma(x) - k * log(x), which does not cancel when x is large.
real log_rising_ratio(real x, real k) {
  return (x + k - 0.5) * log1p(k / x) - k + lgamma_remainder(x + k) - lgamma_remainder(x);
}

// log P(Y <= y) for a beta-binomial, whose own function in Stan takes only integers.
real beta_binomial_tail(real y, real n, real alpha, real beta) {
  real mass = lbeta(alpha, beta + n) - lbeta(alpha, beta);
  real total = mass;
  int k = 0;
  while (k < fmin(y, n)) {
    mass += log((n - k) * (alpha + k) / ((k + 1) * (beta + n - k - 1)));
    total = log_sum_exp(total, mass);
    k += 1;
  }
  return total;
}

// log(y * the density at y) for a Tweedie whose mean is y: a sum over the number j of its gamma
// amounts, which have this shape. Where the terms span many whole numbers, every so many suffice.
real log_tweedie_series(real count, real shape) {
  if (count == 0) return 0;
  real width = sqrt(count / (1 + shape));
  real stride = (1 + shape) * count > 60 ? fmax(floor(width / 1.4), 1) : 1;
  real j = fmax(floor(count - 8.5 * width), 1);
  real total = negative_infinity();
  for (i in 1:10000) {
    real term = -(1 + shape) * (j * log1p((j - count) / count) - (j - count))
                - lgamma_remainder(j) - lgamma_remainder(j * shape);
    total = i == 1 ? term : log_sum_exp(total, term);
    if (!(term > total - 33)) break;
    j += stride;
  }
  return total + log(stride * sqrt(shape) / (2 * pi()));
}
