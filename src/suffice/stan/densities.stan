// n Poisson counts with rate lambda. Xsumlgamma1 is the sum of lgamma(x + 1).
// Given exposures, n is their sum.
real sufficient_poisson_lpdf(real Xsum, real Xsumlgamma1, real n, real lambda) {
  if (Xsum == 0) return -n * lambda - Xsumlgamma1;
  if (lambda == 0) return negative_infinity();
  // Xsum * log(lambda) - n * lambda, about its peak, so that huge sums do not cancel.
  real gap = log(lambda * n / Xsum);
  return Xsum * (gap - expm1(gap)) + (Xsum * log(Xsum / n) - Xsum - Xsumlgamma1);
}

// n normal values, from their mean and the sum of (x - mean)^2.
real sufficient_normal_centred_lpdf(real Xmean, real Xscatter, real n, real mu, real sigma) {
  real squares = Xscatter + n * square(Xmean - mu);
  return -n * (log(sigma) + 0.5 * log(2 * pi())) - 0.5 * squares / square(sigma);
}

// The same from the sums of x and x^2. It loses 2 * log10(|mean| / sd) digits, so
// where the mean is many sds from 0, centre the data or use the function above.
real sufficient_normal_lpdf(real Xsum, real Xsumsq, real n, real mu, real sigma) {
  if (n == 0) return 0;
  return sufficient_normal_centred_lpdf(Xsum / n | Xsumsq - square(Xsum) / n, n, mu, sigma);
}

// n normal values y, each with mean alpha + x * beta and sd sigma / sqrt(w), less the
// constant sum(log(w)) / 2. Xmeans holds the weighted means of (x, y), Xroot' * Xroot their
// weighted, centred cross-products, and weight the sum of w, which is n if no row is weighted.
real sufficient_regression_lpdf(vector Xmeans, matrix Xroot, real n, real weight,
                                real alpha, vector beta, real sigma) {
  vector[rows(Xmeans)] v = append_row(-beta, 1);
  real squares = dot_self(Xroot * v) + weight * square(dot_product(Xmeans, v) - alpha);
  return -n * (log(sigma) + 0.5 * log(2 * pi())) - 0.5 * squares / square(sigma);
}

// n multivariate normal vectors, with mean mu and covariance L * L'. Xmean is their mean, and
// Xscatter the sum of (x - Xmean) * (x - Xmean)'.
real sufficient_multi_normal_lpdf(vector Xmean, matrix Xscatter, real n, vector mu, matrix L) {
  if (n == 0) return 0;
  real squares = trace(mdivide_left_tri_low(L, mdivide_left_tri_low(L, Xscatter)'));
  return n * multi_normal_cholesky_lpdf(Xmean | mu, L) - 0.5 * squares;
}

// n gamma values with shape alpha and rate beta. Xsumlog is the sum of log(x).
real sufficient_gamma_lpdf(real Xsum, real Xsumlog, real n, real alpha, real beta) {
  return n * (alpha * log(beta) - lgamma(alpha)) + (alpha - 1) * Xsumlog - beta * Xsum;
}

// n exponential values with rate beta.
real sufficient_exponential_lpdf(real Xsum, real n, real beta) {
  return n * log(beta) - beta * Xsum;
}

// n beta values. Xsumlog and Xsumlog1m are the sums of log(x) and log(1 - x).
real sufficient_beta_lpdf(real Xsumlog, real Xsumlog1m, real n, real alpha, real beta) {
  return (alpha - 1) * Xsumlog + (beta - 1) * Xsumlog1m - n * lbeta(alpha, beta);
}

// Xsum successes in n trials, each with probability theta.
real sufficient_bernoulli_lpdf(real Xsum, real n, real theta) {
  return (Xsum == 0 ? 0 : Xsum * log(theta)) + (Xsum == n ? 0 : (n - Xsum) * log1m(theta));
}

// The same with the log odds alpha.
real sufficient_bernoulli_logit_lpdf(real Xsum, real n, real alpha) {
  return Xsum * log_inv_logit(alpha) + (n - Xsum) * log1m_inv_logit(alpha);
}

// n negative binomial counts with mean mu and variance mu + mu^2 / phi. Unless phi is known,
// add lgamma(phi + x) - lgamma(phi) - x * log(phi) for each count x: no sum stands in for that.
real sufficient_neg_binomial_lpdf(real Xsum, real Xsumlgamma1, real n, real mu, real phi) {
  return (Xsum == 0 ? 0 : Xsum * log(mu)) - (Xsum + n * phi) * log1p(mu / phi) - Xsumlgamma1;
}
