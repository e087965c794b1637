module github.com/httpretry/httpretry/examples/operations

go 1.26.0

require (
	github.com/httpretry/httpretry v0.0.0
	github.com/sony/gobreaker/v2 v2.4.0
)

require github.com/hashicorp/go-cleanhttp v0.5.2 // indirect

replace github.com/httpretry/httpretry => ../../
