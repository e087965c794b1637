# Change this file, then send the example a SIGHUP.
default:
  maxAttempts: 3
  attemptTimeout: 5s
  backoff: {initial: 100ms, multiplier: 2}

hosts:
  api.stripe.com:
    base: stripe
    throttle: {rate: 25}
  "*.internal":
    base: failFast

named:
  failFast:
    maxAttempts: 2
    budget: {maxWait: off}
