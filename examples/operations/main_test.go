package main

func Example() {
	main()
	// Output:
	// result: done <nil>
	// fallback: yesterday's price, because after 3 attempts: the service is down
	// breaker below: after 3 attempts: circuit breaker is open
	// breaker below: after 1 attempt: circuit breaker is open
	// breaker around: after 3 attempts: the service is down
	// breaker around: after 3 attempts: the service is down
	// breaker around: circuit breaker is open
}
