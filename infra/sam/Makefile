# SAM copies a function's CodeUri before it builds, so this directory holds nothing else. The recipe runs in infra/.
build-%:
	./build $* "$(ARTIFACTS_DIR)"
