package lazyinit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

const (
	// generationLink is what the kubelet re-points to update a volume atomically.
	generationLink = "..data"
	maxDirBytes    = 4 << 20
	maxDirEntries  = 1024
)

// FromDir returns a source that reads a mounted Secret, ConfigMap or projected
// volume, on the schedule of [FromFunc]. Each file is a key, named by its
// slash-separated path below dir. An absent or empty directory is
// [ErrNoCredentials]; one with more than 1,024 entries or 4 MiB is refused.
//
// It follows the kubelet's swap of the ..data link, and reads all keys from one
// generation. A directory without that link is read file by file, with no such
// promise. The kubelet never updates a subPath mount.
func FromDir(dir string, interval time.Duration) Source {
	if dir == "" {
		return Source(feed.Misused(errors.New("FromDir: dir is empty")))
	}
	return polled("FromDir", "directory "+dir, func(ctx context.Context) (map[string][]byte, error) {
		return readGeneration(ctx, dir, os.ReadDir)
	}, interval)
}

type listFunc = func(dir string) ([]fs.DirEntry, error)

func readGeneration(ctx context.Context, dir string, list listFunc) (map[string][]byte, error) {
	switch info, err := os.Stat(dir); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w: the directory does not exist", ErrNoCredentials)
	case err != nil:
		return nil, err
	case !info.IsDir():
		return nil, errors.New("it is a file; give the directory that holds it")
	}
	for ctx.Err() == nil {
		root := generation(dir)
		files := dirReader{list: list, root: root, data: map[string][]byte{}}
		err := files.readAll(".")
		// The kubelet deletes the old generation after the swap, so whatever was
		// read across one may be incomplete.
		if generation(dir) == root {
			return files.data, err
		}
	}
	return nil, ctx.Err()
}

// generation returns the directory that holds the files now.
func generation(dir string) string {
	target, err := os.Readlink(filepath.Join(dir, generationLink))
	switch {
	case err != nil:
		return dir
	case filepath.IsAbs(target):
		return target
	default:
		return filepath.Join(dir, target)
	}
}

type dirReader struct {
	list           listFunc
	root           string
	data           map[string][]byte
	entries, bytes int
}

func (r *dirReader) readAll(subdir string) error {
	entries, err := r.list(filepath.Join(r.root, subdir))
	if err != nil {
		return err
	}
	if r.entries += len(entries); r.entries > maxDirEntries {
		return fmt.Errorf("it has more than %d entries; give a directory that holds only credentials", maxDirEntries)
	}
	for _, entry := range entries {
		// Keys may start with one dot, but two are the kubelet's own.
		if strings.HasPrefix(entry.Name(), "..") {
			continue
		}
		read := r.readFile
		if entry.IsDir() {
			read = r.readAll
		}
		if err := read(path.Join(subdir, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

func (r *dirReader) readFile(key string) error {
	name := filepath.Join(r.root, key)
	switch info, err := os.Stat(name); {
	case errors.Is(err, fs.ErrNotExist):
		return nil // A dangling link, such as an editor's lock.
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return nil // Opening a pipe would block.
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, int64(maxDirBytes-r.bytes+1)))
	if err != nil {
		return err
	}
	if r.bytes += len(content); r.bytes > maxDirBytes {
		return fmt.Errorf("it holds more than %d MiB; give a directory that holds only credentials", maxDirBytes>>20)
	}
	r.data[key] = content
	return nil
}
