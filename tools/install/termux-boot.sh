#!/data/data/com.termux/files/usr/bin/sh
# Copy to ~/.termux/boot/ to start flowpilot with the phone. The camera and the model come from the settings file.
termux-wake-lock
# The camera app may start later than we do.
until flowpilot run > /dev/null; do
    sleep 5
done
