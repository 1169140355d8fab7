"""Floor 5: all that can be asked of the dispatcher, each as `function(services, actor, …)`."""
