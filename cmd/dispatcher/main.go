// Command dispatcher judges intents and sees their jobs to an end. Run any number of them.
package main

import "github.com/sluice/sluice/internal/service"

func main() {
	service.Main("dispatcher", func(env service.Env) error {
		ctx, _ := service.Signals()
		stop, err := env.StartDispatcher(ctx, nil)
		if err != nil {
			return err
		}
		defer stop()
		env.Log.Info("dispatcher ready")
		<-ctx.Done()
		return nil
	})
}
