"""Layer 4: all that people can ask of the dispatcher, each as `function(services, actor, …)`."""
