# Every GPU on this host. With --runner current, it tests the torch that is already installed.
devices: auto
