module github.com/httpretry/httpretry/redisthrottle

go 1.26.0

require (
	github.com/redis/go-redis/v9 v9.16.0
	github.com/httpretry/httpretry v0.0.0-20270102124336-45e476db9079
	github.com/stretchr/testify v1.8.4
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/dgryski/go-rendezvous v0.0.0-20200823014737-9f7001d12a5f // indirect
	github.com/hashicorp/go-cleanhttp v0.5.2 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	gopkg.in/yaml.v3 v3.0.1 // indirect
)

replace github.com/httpretry/httpretry => ../
