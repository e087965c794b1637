module github.com/httpretry/httpretry/redisthrottle

go 1.26.0

require (
	github.com/redis/go-redis/v9 v9.24.0
	github.com/httpretry/httpretry v0.0.0-20270102071506-2b922aef4ded
	github.com/stretchr/testify v1.12.1
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/hashicorp/go-cleanhttp v0.5.2 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	go.yaml.in/yaml/v3 v3.0.6 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

replace github.com/httpretry/httpretry => ../
