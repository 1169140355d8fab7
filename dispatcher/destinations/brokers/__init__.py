"""What RabbitMQ and Kafka share. Libraries only encode their frames: a client would open its own sockets."""
