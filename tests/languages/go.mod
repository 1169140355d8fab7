module snippet

go 1.21

require (
	github.com/standard-webhooks/standard-webhooks/libraries v1.3.0
	github.com/svix/svix-webhooks v1.99.1
	github.com/google/uuid v1.6.0 // indirect
)
