module snippet

go 1.21

require github.com/standard-webhooks/standard-webhooks/libraries v1.3.0
