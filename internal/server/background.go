package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"scaler/configs"
	"scaler/internal/statedir"
)

// BackgroundCommand is the hidden command that runs RunBackground.
const BackgroundCommand = "serve"

// A background server reads its Intent from stdin, and answers with a birth on stdout.
type birth struct {
	Welcome Welcome
	Error   string
	// Held says that another process claimed the directory first.
	Held bool
}

func backgroundArgs(dir statedir.Dir, logging configs.Logging) []string {
	return append([]string{BackgroundCommand, "--dir=" + string(dir)}, logging.Flags()...)
}

// startBackground starts a server that outlives this process, and waits until it answers.
func startBackground(dir statedir.Dir, intent Intent, logging configs.Logging) (born birth, err error) {
	if err := dir.Create(); err != nil {
		return born, err
	}
	executable, err := os.Executable()
	if err != nil {
		return born, err
	}
	log, err := os.OpenFile(dir.ServerLog(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return born, err
	}
	defer log.Close()
	request, err := json.Marshal(intent)
	if err != nil {
		return born, err
	}
	cmd := exec.Command(executable, backgroundArgs(dir, logging)...)
	cmd.Dir, cmd.Stdin, cmd.Stderr = "/", bytes.NewReader(request), log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	answer, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return born, fmt.Errorf("starting a server: %w", err)
	}
	err = json.NewDecoder(answer).Decode(&born)
	go func() { _ = cmd.Wait() }() // only to reap it
	switch {
	case err != nil:
		return born, fmt.Errorf("the server ended as it started: see %s", dir.ServerLog())
	case born.Error != "" && !born.Held:
		return born, errors.New(born.Error)
	}
	return born, nil
}

// RunBackground is the other half of startBackground.
func RunBackground(ctx context.Context, options Options, stdin io.Reader, stdout io.Writer) error {
	if err := json.NewDecoder(stdin).Decode(&options.Intent); err != nil {
		return fmt.Errorf("this command is for scaler's own use; try `scaler up`: %w", err)
	}
	// If the command that waits for the answer has gone, the server carries on without it.
	tell := func(born birth) { _ = json.NewEncoder(stdout).Encode(born) }
	ready := false
	options.Ready = func(welcome Welcome) {
		ready = true
		tell(birth{Welcome: welcome})
	}
	err := Run(ctx, options)
	if err == nil || ready {
		return err
	}
	_, held := errors.AsType[*statedir.HeldError](err)
	tell(birth{Error: err.Error(), Held: held})
	return nil
}
