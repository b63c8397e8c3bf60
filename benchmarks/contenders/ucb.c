// Two-armed UCB with one trial in each SIMD lane: about the least that Threefry and the rule cost.
#include <math.h>
#include <stdint.h>

enum { LANES = 64 };

#define ROUND(bits) low += high, high = (high << bits | high >> (32 - bits)) ^ low
#define GROUP(a, b, c, d, first, second, n) \
  ROUND(a), ROUND(b), ROUND(c), ROUND(d), low += first, high += second + n

static inline void two_uniforms(uint32_t k0, uint32_t k1, uint32_t counter, float *u, float *v) {
  uint32_t k2 = k0 ^ k1 ^ 0x1BD11BDA, low = counter + k0, high = k1;
  GROUP(13, 15, 26, 6, k1, k2, 1);
  GROUP(17, 29, 16, 24, k2, k0, 2);
  GROUP(13, 15, 26, 6, k0, k1, 3);
  GROUP(17, 29, 16, 24, k1, k2, 4);
  GROUP(13, 15, 26, 6, k2, k0, 5);
  *u = (int32_t)(low >> 8) * 0x1p-24f;
  *v = (int32_t)(high >> 8) * 0x1p-24f;
}

// Writes each trial's pulls of arm 0. `trials` is a multiple of LANES, and `horizon` is even.
void ucb(uint32_t seed, int trials, int horizon, float scale, float mean0, float mean1, float *pulls) {
#pragma omp parallel for schedule(dynamic, 4)
  for (int first = 0; first < trials; first += LANES) {
    float count[2][LANES] = {0}, total[2][LANES] = {0}, upper[2][LANES], noise[2][LANES];
    for (int lane = 0; lane < LANES; lane++) upper[0][lane] = upper[1][lane] = 1e30f;
    for (int t = 0; t < horizon; t++) {
      if (t % 2 == 0) {
#pragma omp simd
        for (int lane = 0; lane < LANES; lane++)
          two_uniforms(seed, first + lane, t, &noise[0][lane], &noise[1][lane]);
      }
#pragma omp simd
      for (int lane = 0; lane < LANES; lane++) {
        float upper0 = upper[0][lane], upper1 = upper[1][lane];
        float count0 = count[0][lane], count1 = count[1][lane];
        float total0 = total[0][lane], total1 = total[1][lane];
        int second = upper1 > upper0;
        float n = (second ? count1 : count0) + 1;
        float reward = noise[t % 2][lane] < (second ? mean1 : mean0) ? 1.0f : 0.0f;
        float sum = (second ? total1 : total0) + reward;
        float root = 1 / sqrtf(n), bound = (sum * root + scale) * root;
        count[0][lane] = second ? count0 : n, count[1][lane] = second ? n : count1;
        total[0][lane] = second ? total0 : sum, total[1][lane] = second ? sum : total1;
        upper[0][lane] = second ? upper0 : bound, upper[1][lane] = second ? bound : upper1;
      }
    }
    for (int lane = 0; lane < LANES; lane++) pulls[first + lane] = count[0][lane];
  }
}
